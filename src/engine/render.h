#pragma once

#include "linocut/pipeline.h"
#include "models/model.h"

namespace linocut {

// A request that has been checked and tokenized.
struct Job {
  Settings settings;
  std::vector<std::vector<int32_t>> prompts;  // the negative one second, if guided
  uint64_t seed = 0;
  Rng rng = Rng::kCpu;
  int64_t resident_threads = 0;  // of the card, for Rng::kCuda
};

// From token ids to pixels.
Result render(Context& context, const Model& model, const Job& job);

// The size of the arena that render() needs.
int64_t working_bytes(const Model& model, const Job& job);

}  // namespace linocut
