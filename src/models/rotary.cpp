#include "models/rotary.h"

#include <algorithm>
#include <cmath>

namespace linocut {

RotaryAxis::RotaryAxis(int width, double theta, int positions)
    : width_(width), table_(width * positions) {
  for (int channel = 0; channel < width; channel += 2) {
    const double frequency = std::pow(theta, -static_cast<double>(channel) / width);
    for (int position = 0; position < positions; ++position) {
      const auto angle = static_cast<float>(position * frequency);
      table_[position * width + channel] = std::cos(angle);
      table_[position * width + channel + 1] = std::sin(angle);
    }
  }
}

std::span<float> RotaryAxis::write(int position, std::span<float> row) const {
  std::copy_n(&table_[position * width_], width_, row.begin());
  return row.subspan(width_);
}

}  // namespace linocut
