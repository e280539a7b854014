#include "sampling/sampler.h"

namespace linocut::sampler {

extern const Sampler euler{
    "euler", [](const Step& step) { return step.x + (step.to - step.from) * step.velocity; }};

}  // namespace linocut::sampler
