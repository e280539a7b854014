#pragma once

#include <climits>

#include "generate/encodings.h"
#include "generate/job.h"
#include "sampling/loop.h"
#include "sampling/preview.h"

namespace linocut {

struct Rendering : Result {
  std::vector<float> latent;
};

// Gives the final latent, and the times of encoding and of a step. A schedule of more than
// `most_steps`, which is 2 or more, is thinned evenly from its first step to its last.
Rendering denoise(Context& context, const Model& model, const Job& job, Encodings& cache,
                  int strips = 1, int most_steps = INT_MAX, const PreviewMap* previews = nullptr);

Image decode(Context& context, const Model& model, std::span<const float> latent, Grid image,
             int strips);

// From token ids to pixels.
Rendering render(Context& context, const Model& model, const Job& job, Encodings& cache,
                 int strips = 1, const PreviewMap* previews = nullptr);

// The velocity at one latent, under the first prompt.
std::vector<float> predict_one(Context& context, const Predictor& predictor,
                               const LatentLayout& layout, std::span<const float> latent,
                               int sigma = 0);

using Vectors = std::vector<std::vector<float>>;

// Each one's as a share of the exact one, in the root mean square.
double mean_error(const Vectors& found, const Vectors& exact);

// The velocities under the job's first prompt, at the first, middle and last step of the straight
// path from its noise to `latent`.
Vectors predict_along(Context& context, const Model& model, const Job& job,
                      std::span<const float> latent);

}  // namespace linocut
