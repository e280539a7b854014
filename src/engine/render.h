#pragma once

#include "engine/job.h"
#include "engine/prompt_cache.h"

namespace linocut {

struct Rendering : Result {
  std::vector<float> latent;
};

// Gives the final latent, and the times of encoding and of a step.
Rendering denoise(Context& context, const Model& model, const Job& job, PromptCache& cache);

// From token ids to pixels.
Rendering render(Context& context, const Model& model, const Job& job, PromptCache& cache);

// The velocities under the job's first prompt, at the first, middle and last step of the straight
// path from its noise to `latent`.
std::vector<std::vector<float>> predict_along(Context& context, const Model& model, const Job& job,
                                              std::span<const float> latent);

}  // namespace linocut
