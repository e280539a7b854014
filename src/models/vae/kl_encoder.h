#pragma once

#include "models/components.h"

namespace linocut {

Part kl_encoder();

}  // namespace linocut
