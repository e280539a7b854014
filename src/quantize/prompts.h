#pragma once

#include "catalog/open_model.h"

namespace linocut {

// The built-in prompts. No prompt is in both sets.
std::vector<std::string> calibration_prompts(const OpenModel& model);
std::vector<std::string> verification_prompts(const OpenModel& model);

}  // namespace linocut
