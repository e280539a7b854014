// Steps past the next level, and comes back up to it with fresh noise.
#include <cmath>

#include "sampling/sampler.h"

namespace linocut::sampler {

static Sum euler_ancestral_step(const Step& step) {
  const double below = step.to * step.to / step.from;
  const double kept = (1 - step.to) / (1 - below);
  return kept * (step.x + (below - step.from) * step.velocity) +
         std::sqrt(step.to * step.to - kept * kept * below * below) * step.noise();
}

extern const Sampler euler_ancestral{.name = "euler_ancestral",
                                     .title = "Euler a",
                                     .step = euler_ancestral_step,
                                     .adds_noise = true};

}  // namespace linocut::sampler
