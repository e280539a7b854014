// PSNR and SSIM.
#include <array>
#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "core/portable.h"
#include "evaluate/distances/backdrop.h"
#include "linocut/compare.h"

namespace linocut {
namespace {

constexpr double kPeak = 255;
constexpr int kWindow = 11;
using Window = std::array<double, kWindow>;

Window gaussian_window() {
  constexpr double kSigma = 1.5;
  Window window;
  for (int i = 0; i < kWindow; ++i) {
    const int offset = i - kWindow / 2;
    window[i] = std::exp(-offset * offset / (2 * kSigma * kSigma));
  }
  const double total = std::reduce(window.begin(), window.end());
  for (double& weight : window) weight /= total;
  return window;
}

// Weighted means, in double: a variance is a small difference of large numbers.
struct Moments {
  double a = 0;
  double b = 0;
  double squares = 0;  // of a^2 + b^2
  double product = 0;

  void add(double weight, const Moments& other) {
    a += weight * other.a;
    b += weight * other.b;
    squares += weight * other.squares;
    product += weight * other.product;
  }

  double similarity() const {
    constexpr double kC1 = 0.01 * kPeak * 0.01 * kPeak;
    constexpr double kC2 = 0.03 * kPeak * 0.03 * kPeak;
    const double means = a * a + b * b;
    return (2 * a * b + kC1) * (2 * (product - a * b) + kC2) /
           ((means + kC1) * (squares - means + kC2));
  }
};

// The mean over the windows whose top rows start at `a` and `b`.
LINOCUT_VECTORIZED double row_similarity(const uint8_t* a, const uint8_t* b, size_t stride,
                                         const Window& window) {
  std::vector<Moments> columns(stride);
  for (int y = 0; y < kWindow; ++y) {
    for (size_t i = 0; i < stride; ++i) {
      const double p = a[y * stride + i];
      const double q = b[y * stride + i];
      columns[i].add(window[y], {p, q, p * p + q * q, p * q});
    }
  }
  const size_t count = stride - (kWindow - 1) * kRgb;
  double total = 0;
  for (size_t i = 0; i < count; ++i) {
    Moments moments;
    for (int x = 0; x < kWindow; ++x) moments.add(window[x], columns[i + x * kRgb]);
    total += moments.similarity();
  }
  return total / count;
}

double opaque_psnr(const Image& a, const Image& b) {
  const int64_t squares =
      std::transform_reduce(a.pixels.begin(), a.pixels.end(), b.pixels.begin(), int64_t{0},
                            std::plus(), [](int64_t p, int64_t q) { return (p - q) * (p - q); });
  return squares == 0 ? INFINITY : 10 * std::log10(kPeak * kPeak * a.pixels.size() / squares);
}

double opaque_ssim(const Image& a, const Image& b) {
  // Rounding must not fail equal images at a limit of 1.
  if (a.pixels == b.pixels) return 1;
  const Window window = gaussian_window();
  const size_t stride = kRgb * a.width;
  std::vector<double> rows(a.height - kWindow + 1);
  parallel_for(std::ssize(rows), worker_count(), [&](int64_t y, int /*worker*/) {
    rows[y] = row_similarity(&a.pixels[y * stride], &b.pixels[y * stride], stride, window);
  });
  return std::reduce(rows.begin(), rows.end()) / rows.size();
}

}  // namespace

double psnr(const Image& a, const Image& b) {
  check_pair("PSNR", a, b, 1);
  return over_backdrops(a, b, opaque_psnr).first;
}

double ssim(const Image& a, const Image& b) {
  check_pair("SSIM", a, b, kWindow);
  return over_backdrops(a, b, opaque_ssim).first;
}

}  // namespace linocut
