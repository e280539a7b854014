#include "image/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/parallel.h"
#include "image/checks.h"

namespace linocut {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalfLevel = 1 << (kFractionBits - 1);

double filter_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBicubic)
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
  const auto sinc = [](double t) {
    return t == 0 ? 1 : std::sin(std::numbers::pi * t) / (std::numbers::pi * t);
  };
  return x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

// The neighbouring samples that make one, and their weights.
struct Taps {
  size_t first;
  std::vector<int32_t> weights;
};

std::vector<Taps> taps_for(int from, int to, Filter filter) {
  const double step = 1.0 * from / to;
  const double stretch = std::max(step, 1.0);
  const double reach = (filter == Filter::kBicubic ? 2 : 3) * stretch;
  std::vector<Taps> all;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * step;
    const int first = std::max<int>(std::lround(centre - reach), 0);
    std::vector<double> weights(std::min<int>(std::lround(centre + reach), from) - first);
    for (int k = 0; k < std::ssize(weights); ++k)
      weights[k] = filter_at(filter, (first + k + 0.5 - centre) / stretch);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    all.push_back({static_cast<size_t>(first)});
    for (const double weight : weights)
      all.back().weights.push_back(std::lround(weight / total * (1 << kFractionBits)));
  }
  return all;
}

uint8_t to_level(int32_t sum) { return std::clamp((sum + kHalfLevel) >> kFractionBits, 0, 255); }

template <int kChannels>
void resize_row(const uint8_t* from, const std::vector<Taps>& across, uint8_t* to) {
  for (const auto& [first, weights] : across) {
    int32_t sums[kChannels] = {};
    const uint8_t* sample = from + first * kChannels;
    for (const int32_t weight : weights) {
      for (int32_t& sum : sums) sum += weight * *sample++;
    }
    to = std::ranges::transform(sums, to, to_level).out;
  }
}

LINOCUT_VECTORIZED void mix_rows(const uint8_t* from, size_t count, const Taps& taps, uint8_t* to) {
  std::vector<int32_t> sums(count);
  from += taps.first * count;
  for (const int32_t weight : taps.weights) {
    for (size_t i = 0; i < count; ++i) sums[i] += weight * from[i];
    from += count;
  }
  std::ranges::transform(sums, to, to_level);
}

template <int kChannels>
std::vector<uint8_t> resized_plane(const std::vector<uint8_t>& plane, Grid from, Grid to,
                                   Filter filter) {
  const std::vector<Taps> across = taps_for(from.width, to.width, filter);
  const std::vector<Taps> down = taps_for(from.height, to.height, filter);
  const size_t row_bytes = size_t{kChannels} * to.width;
  std::vector<uint8_t> narrowed(row_bytes * from.height);
  parallel_for(from.height, worker_count(), [&](int64_t y, int /*worker*/) {
    resize_row<kChannels>(&plane[y * from.width * kChannels], across, &narrowed[y * row_bytes]);
  });
  std::vector<uint8_t> result(row_bytes * to.height);
  parallel_for(to.height, worker_count(), [&](int64_t y, int /*worker*/) {
    mix_rows(narrowed.data(), row_bytes, down[y], &result[y * row_bytes]);
  });
  return result;
}

// Calls change(level, alpha) for each colour of each pixel.
std::vector<uint8_t> with_alpha(std::vector<uint8_t> pixels, const std::vector<uint8_t>& alpha,
                                auto change) {
  for (size_t i = 0; i < kRgb * alpha.size(); ++i) pixels[i] = change(pixels[i], alpha[i / kRgb]);
  return pixels;
}

}  // namespace

Image resized(const Image& image, Grid size, Filter filter) {
  const Grid from = size_of(image);
  if (size == from) return {size.width, size.height, image.pixels, "", image.alpha};
  if (image.alpha.empty())
    return {size.width, size.height, resized_plane<kRgb>(image.pixels, from, size, filter)};
  const auto multiply = [](int level, int alpha) { return over_255(level * alpha); };
  const auto divide = [](int level, int alpha) {
    return alpha == 0 ? level : std::min(255 * level / alpha, 255);
  };
  Image result{
      size.width, size.height,
      resized_plane<kRgb>(with_alpha(image.pixels, image.alpha, multiply), from, size, filter), "",
      resized_plane<1>(image.alpha, from, size, filter)};
  result.pixels = with_alpha(std::move(result.pixels), result.alpha, divide);
  return result;
}

Image window_of(const Image& image, Grid size, Grid corner) {
  const auto cut = [&](const std::vector<uint8_t>& plane, int channels) {
    std::vector<uint8_t> part(plane.empty() ? 0 : size.cells() * channels);
    const int inside = std::min(size.width, image.width - corner.width);
    for (auto to = part.begin(); to != part.end();) {
      const int64_t row = std::min<int64_t>(
          corner.height + (to - part.begin()) / (size.width * channels), image.height - 1);
      to =
          std::copy_n(&plane[(row * image.width + corner.width) * channels], inside * channels, to);
      for (int x = inside; x < size.width; ++x) to = std::copy_n(to - channels, channels, to);
    }
    return part;
  };
  return {size.width, size.height, cut(image.pixels, kRgb), "", cut(image.alpha, 1)};
}

Image over_white(Image image) {
  image.pixels = with_alpha(std::move(image.pixels), image.alpha, [](int level, int alpha) {
    return over_255(level * alpha + 255 * (255 - alpha));
  });
  image.alpha = {};
  return image;
}

}  // namespace linocut
