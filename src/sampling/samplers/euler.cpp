#include "sampling/sampler.h"

namespace linocut::sampler {

static Sum euler_step(const Step& step) { return step.x + (step.to - step.from) * step.velocity; }

extern const Sampler euler{"euler", "Euler", euler_step};

}  // namespace linocut::sampler
