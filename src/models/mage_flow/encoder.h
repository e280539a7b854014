#pragma once

#include "models/components.h"

namespace linocut::mage_flow {

Part latent_encoder();

}  // namespace linocut::mage_flow
