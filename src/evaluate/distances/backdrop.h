#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "image/checks.h"

namespace linocut {

inline Image laid_over(const Image& image, int grey) {
  Image opaque{image.width, image.height, image.pixels};
  for (size_t i = 0; i < kRgb * image.alpha.size(); ++i) {
    const int alpha = image.alpha[i / kRgb];
    opaque.pixels[i] = (image.pixels[i] * alpha + grey * (UINT8_MAX - alpha) + 127) / UINT8_MAX;
  }
  return opaque;
}

// The least and the greatest of a measure of opaque images, over black and over white. No change of
// alpha can hide from both.
std::pair<double, double> over_backdrops(const Image& a, const Image& b, const auto& measure) {
  if (a.alpha.empty() && b.alpha.empty()) {
    const double only = measure(a, b);
    return {only, only};
  }
  return std::minmax({measure(laid_over(a, 0), laid_over(b, 0)),
                      measure(laid_over(a, UINT8_MAX), laid_over(b, UINT8_MAX))});
}

}  // namespace linocut
