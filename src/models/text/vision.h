#pragma once

#include "models/components.h"

namespace linocut {

// Qwen3-VL's. The config is the published one's, for a text encoder that comes without any.
// With `coarse_rotary`, its frequencies are rounded to BF16.
Part qwen_vision_tower(const std::string& config, bool coarse_rotary = false);

}  // namespace linocut
