#include "image/leaves.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "image/checks.h"

namespace linocut {

Input dead_leaves(Grid size, uint32_t seed) {
  constexpr int kLeaves = 3000;
  std::mt19937 random(seed);
  Image image{size.width, size.height, std::vector<uint8_t>(kRgb * size.cells(), 128)};
  for (int leaf = 1; leaf <= kLeaves; ++leaf) {
    const int radius = 1 + std::max(size.width, size.height) / (3 * std::sqrt(leaf));
    const int centre_x = random() % size.width;
    const int centre_y = random() % size.height;
    const uint32_t grey = random() % 160;
    uint8_t colour[kRgb];
    for (uint8_t& level : colour) level = grey + random() % 96;
    for (int y = std::max(centre_y - radius, 0); y < std::min(centre_y + radius, size.height);
         ++y) {
      const int half = std::sqrt(radius * radius - (y - centre_y) * (y - centre_y));
      for (int x = std::max(centre_x - half, 0); x < std::min(centre_x + half, size.width); ++x)
        std::ranges::copy(colour, &image.pixels[kRgb * (int64_t{y} * size.width + x)]);
    }
  }
  return {.name = "a made-up picture", .pixels = std::make_shared<Image>(std::move(image))};
}

}  // namespace linocut
