#pragma once

#include "models/model.h"

namespace linocut::mage_flow {

Family family();

}  // namespace linocut::mage_flow
