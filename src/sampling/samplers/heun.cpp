// The mean of the velocities at both ends of Euler's step, which takes a second pass.
#include "sampling/sampler.h"

namespace linocut::sampler {

static Sum heun_step(const Step& step) {
  const double length = step.to - step.from;
  const Sum at_end = step.velocity_at(step.x + length * step.velocity, step.to);
  return step.x + length / 2 * (step.velocity + at_end);
}

extern const Sampler heun{"heun", "Heun", heun_step};

}  // namespace linocut::sampler
