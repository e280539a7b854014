#pragma once

#include "models/components.h"

namespace linocut::moss_image {

Part transformer();

}  // namespace linocut::moss_image
