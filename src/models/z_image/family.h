#pragma once

#include "models/model.h"

namespace linocut::z_image {

Family family();

}  // namespace linocut::z_image
