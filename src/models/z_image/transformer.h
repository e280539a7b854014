#pragma once

#include "models/components.h"

namespace linocut::z_image {

Part transformer();

}  // namespace linocut::z_image
