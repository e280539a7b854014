#pragma once

#include "models/model.h"

namespace linocut::moss_image {

Family family();

}  // namespace linocut::moss_image
