#pragma once

#include <algorithm>
#include <string_view>

#include "core/fail.h"
#include "linocut/image.h"

namespace linocut {

constexpr size_t kRgb = 3;

// To the nearest.
constexpr uint8_t over_255(int value) { return (value + 127) / 255; }

inline void check_image(const Image& image) {
  if (image.width <= 0 || image.height <= 0 ||
      image.pixels.size() != kRgb * image.width * image.height) {
    fail("image: {} bytes do not make {}x{} pixels. Pass a positive size and 3 bytes a pixel.",
         image.pixels.size(), image.width, image.height);
  }
  if (!image.alpha.empty() && image.alpha.size() * kRgb != image.pixels.size()) {
    fail("image: has {} bytes of alpha. Pass one for each pixel, or none.", image.alpha.size());
  }
}

inline void check_pair(std::string_view metric, const Image& a, const Image& b, int least_side) {
  check_image(a);
  check_image(b);
  if (a.width != b.width || a.height != b.height) {
    fail("{}: the images are {}x{} and {}x{}. Compare images of one size.", metric, a.width,
         a.height, b.width, b.height);
  }
  if (std::min(a.width, a.height) < least_side) {
    fail("{0}: needs images of at least {1}x{1}, and these are {2}x{3}.", metric, least_side,
         a.width, a.height);
  }
}

}  // namespace linocut
