#pragma once

#include <span>
#include <vector>

namespace linocut {

// One axis of a rotary embedding, in the layout of op::HeadRotation::angles. Pair j of `width`
// channels turns by position * theta^(-2j / width).
class RotaryAxis {
 public:
  RotaryAxis(int width, double theta, int positions);

  // Returns the rest of the row.
  std::span<float> write(int position, std::span<float> row) const;

 private:
  int width_;
  std::vector<float> table_;
};

}  // namespace linocut
