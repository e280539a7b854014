#pragma once

#include <random>

#include "quantize/calibration.h"

namespace linocut {

// What one layer saw while the model ran.
struct Activations {
  std::vector<double> squares;               // of each channel, over the jobs for fitting
  std::vector<std::vector<float>> held_out;  // rows drawn evenly from the other jobs
  int64_t held_out_seen = 0;
  std::mt19937 random;
};

// Runs the jobs as far as the given layers, which are dense, and watches those.
std::map<const Layer*, Activations> collect_activations(const OpenModel& model,
                                                        std::span<const BoundLayer* const> watched,
                                                        const CalibrationRun& run, Backend& backend,
                                                        Observer& observer);

// Evenly spaced rows, at least `wanted` of them where there are so many.
std::vector<float> sample_rows(Context& context, const Tensor& from, uint32_t phase,
                               int64_t wanted);

}  // namespace linocut
