#pragma once

#include <optional>

#include "checkpoint/config.h"

namespace linocut {

// How diffusers' flow-matching Euler scheduler moves noise levels towards the noisy end.
class FlowShift {
 public:
  explicit FlowShift(const Config& scheduler,
                     const char* class_name = "FlowMatchEulerDiscreteScheduler");
  // For a pipeline that shifts alike at every size.
  static FlowShift fixed(const Config& scheduler,
                         const char* class_name = "FlowMatchEulerDiscreteScheduler");

  double shift() const { return shift_; }
  // The levels for an image of so many tokens, and a zero after them.
  std::vector<double> apply(std::vector<double> levels, int64_t tokens = 0) const;

 private:
  double shift_;
  // If the shift is dynamic, its logarithm is this line in the tokens.
  std::optional<double> slope_;
  double intercept_ = 0;
  std::optional<double> last_level_;
};

// 1, 1 - 1 / steps, ..., 1 / steps
std::vector<double> even_levels(int steps);

}  // namespace linocut
