// DPM-Solver++(2M) (Lu et al., 2022): the clean estimate is carried on to the middle of the step,
// in the logarithm of sigma.
#include "sampling/sampler.h"

namespace linocut::sampler {

static Sum dpmpp_2m_step(const Step& step) {
  Sum clean = step.clean();
  if (const Step* earlier = step.earlier)
    clean = clean + step.log_length() / earlier->log_length() / 2 * (clean - earlier->clean());
  return step.to / step.from * step.x + (1 - step.to / step.from) * clean;
}

extern const Sampler dpmpp_2m{"dpmpp_2m", "DPM++ 2M", dpmpp_2m_step, /*remembers=*/true};

}  // namespace linocut::sampler
