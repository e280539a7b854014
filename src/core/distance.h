#pragma once

#include <span>

namespace linocut {

// |found - exact|^2 / |exact|^2, or 0 if `exact` is all zeros.
inline double squared_error_share(std::span<const float> found, std::span<const float> exact) {
  double error = 0;
  double length = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += (double{found[i]} - exact[i]) * (double{found[i]} - exact[i]);
    length += double{exact[i]} * exact[i];
  }
  return length == 0 ? 0 : error / length;
}

}  // namespace linocut
