#pragma once

#include "engine/calibration.h"
#include "engine/render.h"

namespace linocut {

// Tries a recipe on whole components, for what the errors of single layers cannot tell.
class WholeTrial {
 public:
  WholeTrial(const OpenModel& model, const CalibrationRun& run, Backend& backend,
             Observer& observer)
      : model_(model), run_(run), backend_(backend), observer_(observer) {}

  // An encoder may write a massive value in one layer and cancel it in a later one. An error that
  // is small beside that value is then large beside what remains. This leaves the first few of the
  // suspects dense, if that takes a third or more off the error of the encoder's output.
  void spare_encoder_layers(std::vector<std::string> suspects, Recipe& recipe) const;

  // Gives 8-bit attention to the most accurate of these blocks, and to as many as add no more than
  // a quarter to the error of the velocity, in pictures of this side.
  void choose_attention(std::vector<const BoundLayer*> blocks, int side, double block_budget,
                        Recipe& recipe) const;

 private:
  Vectors encodings_under(const Recipe& recipe) const;

  const OpenModel& model_;
  const CalibrationRun& run_;
  Backend& backend_;
  Observer& observer_;
};

}  // namespace linocut
