#pragma once

#include <optional>

#include "core/config.h"

namespace linocut {

// How diffusers' flow-matching Euler scheduler moves noise levels towards the noisy end.
class FlowShift {
 public:
  explicit FlowShift(const Config& scheduler,
                     const char* class_name = "FlowMatchEulerDiscreteScheduler");
  // For a pipeline that shifts alike at every size.
  static FlowShift fixed(const Config& scheduler,
                         const char* class_name = "FlowMatchEulerDiscreteScheduler");

  // For an image of so many tokens.
  double factor(int64_t tokens = 0) const;
  // With a zero after them.
  std::vector<double> apply(std::vector<double> levels, double factor) const;

 private:
  double shift_;
  // If the shift is dynamic, its logarithm is this line in the tokens.
  std::optional<double> slope_;
  double intercept_ = 0;
  std::optional<double> last_level_;
};

inline double shifted(double level, double factor) {
  return factor * level / (1 + (factor - 1) * level);
}

// 1, 1 - 1 / steps, ..., 1 / steps
std::vector<double> even_levels(int steps);

}  // namespace linocut
