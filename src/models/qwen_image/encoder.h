#pragma once

#include "models/components.h"

namespace linocut::qwen_image {

Part latent_encoder();

}  // namespace linocut::qwen_image
