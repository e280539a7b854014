#pragma once

#include "engine/open_model.h"
#include "linocut/pipeline.h"

namespace linocut {

// A request that has been checked and tokenized.
struct Job {
  Settings settings;
  std::vector<std::vector<int32_t>> prompts;  // the negative one second, if guided
  uint64_t seed = 0;
  Rng rng = Rng::kCpu;
  int64_t resident_threads = 0;  // of the card, for Rng::kCuda
  bool truncates_pixels = false;
  std::vector<Lora> loras;
  int strips = 1;
  int cut_tokens = 0;  // that the prompts lost to the model's limit
};

// Fills in the variant's defaults, or refuses the request.
Settings settle(const OpenModel& model, const Request& request);

Job make_job(OpenModel& model, const Request& request, Observer& observer);
// With token ids drawn from the request's seed, in place of its prompts.
Job make_random_job(const OpenModel& model, const Request& request, int tokens);

}  // namespace linocut
