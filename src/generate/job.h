#pragma once

#include "catalog/open_model.h"
#include "linocut/pipeline.h"

namespace linocut {

// A request that has been checked and tokenized.
struct Job {
  Request request;
  Settings settings;
  std::vector<std::vector<int32_t>> prompts;  // the negative one second, if guided
  bool truncates_pixels = false;
  int cut_tokens = 0;  // that the prompts lost to the model's limit
};

// Fills in the variant's defaults, or refuses the request.
Settings settle(const OpenModel& model, const Request& request);

Job make_job(OpenModel& model, const Request& request, Observer& observer);
// With token ids drawn from the request's seed, in place of its prompts.
Job make_random_job(const OpenModel& model, const Request& request, int tokens);

}  // namespace linocut
