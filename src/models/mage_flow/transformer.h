#pragma once

#include "models/components.h"

namespace linocut::mage_flow {

Part transformer();

}  // namespace linocut::mage_flow
