#pragma once

#include "quantize/calibration.h"

namespace linocut {

// Tries 8-bit attention on the whole model, in a picture of this side. The most accurate of the
// blocks get it: as many as add no more than a quarter to the recipe's error in the velocity.
void choose_attention(const OpenModel& model, std::vector<const BoundLayer*> blocks, int side,
                      double block_budget, const CalibrationRun& run, Backend& backend,
                      Observer& observer, Recipe& recipe);

}  // namespace linocut
