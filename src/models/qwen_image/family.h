#pragma once

#include "models/model.h"

namespace linocut::qwen_image {

Family family();

}  // namespace linocut::qwen_image
