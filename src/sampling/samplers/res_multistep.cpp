// RES (Zhang et al., 2023): exact where the clean estimate is a line in the logarithm of sigma.
#include "sampling/sampler.h"

namespace linocut::sampler {

static Sum res_multistep_step(const Step& step) {
  const double gone = 1 - step.to / step.from;
  Sum next = step.x + gone * (step.clean() - step.x);
  if (step.earlier == nullptr) return next;
  const Sum slope = 1 / step.earlier->log_length() * (step.clean() - step.earlier->clean());
  return next + (step.log_length() - gone) * slope;
}

extern const Sampler res_multistep{"res_multistep", "Res Multistep", res_multistep_step,
                                   /*remembers=*/true};

}  // namespace linocut::sampler
