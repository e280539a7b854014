#pragma once

#include "models/components.h"

namespace linocut::qwen_image {

Part transformer();

}  // namespace linocut::qwen_image
