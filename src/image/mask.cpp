#include "image/mask.h"

#include <algorithm>

#include "core/parallel.h"
#include "image/checks.h"

namespace linocut {
namespace {

bool is_light(const Image& image, size_t pixel) {
  const uint8_t* rgb = &image.pixels[pixel * kRgb];
  return (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000 >= 128;
}

// In steps across and down, up to `most`.
std::vector<uint8_t> distances_to(const Mask& mask, int most) {
  std::vector<uint8_t> distances(mask.repaints.size());
  std::ranges::transform(mask.repaints, distances.begin(),
                         [&](uint8_t repaints) { return repaints != 0 ? 0 : most; });
  const int64_t width = mask.size.width;
  const auto relax = [](uint8_t& own, uint8_t neighbour) { own = std::min(+own, neighbour + 1); };
  parallel_for(mask.size.height, worker_count(), [&](int64_t y, int /*worker*/) {
    uint8_t* row = &distances[y * width];
    for (int64_t x = 1; x < width; ++x) relax(row[x], row[x - 1]);
    for (int64_t x = width - 2; x >= 0; --x) relax(row[x], row[x + 1]);
  });
  for (int64_t i = width; i < std::ssize(distances); ++i) relax(distances[i], distances[i - width]);
  for (int64_t i = std::ssize(distances) - width - 1; i >= 0; --i)
    relax(distances[i], distances[i + width]);
  return distances;
}

}  // namespace

Image plain_mask(Image picture, bool holes) {
  const std::vector<uint8_t> alpha = std::exchange(picture.alpha, {});
  if (std::ranges::all_of(alpha, [](uint8_t level) { return level >= 128; })) return picture;
  for (size_t i = 0; i < alpha.size() && !holes; ++i)
    holes = alpha[i] >= 128 && !is_light(picture, i);
  for (size_t i = 0; i < picture.pixels.size(); ++i)
    picture.pixels[i] = holes ? 255 - alpha[i / kRgb] : alpha[i / kRgb];
  return picture;
}

Mask threshold(const Image& plain) {
  Mask mask{size_of(plain), std::vector<uint8_t>(plain.pixels.size() / kRgb)};
  for (size_t i = 0; i < mask.repaints.size(); ++i) mask.repaints[i] = is_light(plain, i) ? 1 : 0;
  return mask;
}

void restore(Image& drawing, const Image& source, const Mask& mask, int fade) {
  fade = std::min(fade, 255);
  const std::vector<uint8_t> distances = distances_to(mask, fade);
  if (!source.alpha.empty()) drawing.alpha.resize(distances.size(), 255);
  parallel_for(drawing.height, worker_count(), [&](int64_t y, int /*worker*/) {
    for (int64_t i = y * drawing.width; i < (y + 1) * drawing.width; ++i) {
      const int kept = 255 * distances[i] / fade;
      const auto mix = [&](uint8_t& drawn, int old) {
        drawn = over_255(old * kept + drawn * (255 - kept));
      };
      for (size_t c = i * kRgb; c < (i + 1) * kRgb; ++c) mix(drawing.pixels[c], source.pixels[c]);
      if (!drawing.alpha.empty())
        mix(drawing.alpha[i], source.alpha.empty() ? 255 : source.alpha[i]);
    }
  });
}

}  // namespace linocut
