#pragma once

#include <map>
#include <random>

#include "engine/job.h"

namespace linocut {

// What one layer saw while the dense model ran.
struct Activations {
  std::vector<double> squares;               // of each channel, over the jobs for fitting
  std::vector<std::vector<float>> held_out;  // rows drawn evenly from the other jobs
  int64_t held_out_seen = 0;
  std::mt19937 random;
  // Held-out rows of the attention that follows the layer, exact and in 8 bits.
  std::vector<float> attention, eight_bit_attention;
  int64_t attention_width = 0;
};

struct CalibrationRun {
  std::vector<Job> jobs;
  size_t fitting = 0;  // the first so many; the rest are held out
  std::optional<int64_t> memory_limit;
};

// Takes each job through its whole schedule on the dense model, and watches the given layers.
// Layers that do not fit on the device are streamed to it for each use.
std::map<const Layer*, Activations> collect_activations(const OpenModel& model,
                                                        std::span<const BoundLayer* const> watched,
                                                        const CalibrationRun& run, Backend& backend,
                                                        Observer& observer);

}  // namespace linocut
