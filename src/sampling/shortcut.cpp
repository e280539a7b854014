#include "sampling/shortcut.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/parallel.h"

namespace linocut {
namespace {

using Floats = std::vector<float>;

// Above this level the frequencies that half the side lacks are still drowned in noise.
constexpr double kLeastCoarseLevel = 0.72;

// All matrices lie row after row.
Floats product(std::span<const float> a, std::span<const float> b, size_t inner) {
  const size_t cols = b.size() / inner;
  Floats out(a.size() / inner * cols);
  for (size_t i = 0; i < a.size(); ++i) {
    float* sums = &out[i / inner * cols];
    const float* row = &b[i % inner * cols];
    const float factor = a[i];
    for (size_t col = 0; col < cols; ++col) sums[col] += factor * row[col];
  }
  return out;
}

Floats transposed(std::span<const float> matrix, size_t rows) {
  const size_t cols = matrix.size() / rows;
  Floats out(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i) out[i % cols * rows + i / cols] = matrix[i];
  return out;
}

Floats cosines(int frequencies, int places) {
  // Every angle is a multiple of the least.
  Floats turn(size_t{4} * places);
  for (int i = 0; float& value : turn)
    value = std::sqrt(2.0 / places) * std::cos(std::numbers::pi * i++ / (2 * places));
  Floats basis(places, std::sqrt(1.0 / places));
  for (int frequency = 1; frequency < frequencies; ++frequency) {
    for (int place = 0; place < places; ++place)
      basis.push_back(turn[frequency * (2 * place + 1) % (4 * places)]);
  }
  return basis;
}

Floats narrowing(int coarse, int fine) {
  return product(transposed(cosines(coarse, coarse), coarse), cosines(coarse, fine), coarse);
}

// left * channel * right, for each channel.
Floats between(const Floats& left, std::span<const float> latent, const Floats& right, Grid from,
               Grid to) {
  const int64_t channels = latent.size() / from.cells();
  Floats out(channels * to.cells());
  parallel_for(channels, worker_count(), [&](int64_t channel, int /*worker*/) {
    const auto plane = latent.subspan(channel * from.cells(), from.cells());
    std::ranges::copy(product(product(left, plane, from.height), right, from.width),
                      out.begin() + channel * to.cells());
  });
  return out;
}

}  // namespace

// The first fifth settles the composition, and the last tenth the texture.
bool Shortcut::computes(int step, int steps) const {
  const int first = (steps + 4) / 5;
  return step < first || 10 * step >= 9 * steps || (step - first + 1) % stride == 0;
}

double Shortcut::work(int steps, Grid image) const {
  double passes = 1.0 * coarse_steps * coarse.cells() / image.cells();
  for (int step = coarse_steps; step < steps; ++step) passes += computes(step, steps) ? 1 : 0;
  return passes / steps;
}

int steps_to_draw_coarsely(std::span<const double> levels) {
  return std::ranges::count_if(levels.first((levels.size() - 1) / 2),
                               [](double level) { return level > kLeastCoarseLevel; });
}

CoarseStart::CoarseStart(Grid coarse, Grid fine, Floats fine_noise)
    : coarse_(coarse),
      fine_(fine),
      down_(narrowing(coarse.height, fine.height)),
      across_(narrowing(coarse.width, fine.width)),
      fine_noise_(std::move(fine_noise)),
      coarse_noise_(between(down_, fine_noise_, transposed(across_, coarse.width), fine, coarse)) {}

// It makes the shares of signal and noise add up to 1 again.
double CoarseStart::gain(double sigma) const {
  return 1 / (sigma + (1 - sigma) * std::sqrt(1.0 * coarse_.cells() / fine_.cells()));
}

Floats CoarseStart::enlarged(std::span<const float> coarse, double sigma, double share) const {
  Floats change = coarse_noise_;
  for (size_t i = 0; i < change.size(); ++i) change[i] = coarse[i] - share * change[i];
  Floats fine = between(transposed(down_, coarse_.height), change, across_, coarse_, fine_);
  const double factor = gain(sigma);
  for (size_t i = 0; i < fine.size(); ++i) fine[i] = factor * (fine[i] + share * fine_noise_[i]);
  return fine;
}

}  // namespace linocut
