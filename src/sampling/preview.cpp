#include "sampling/preview.h"

#include <algorithm>

#include "sampling/noise.h"
#include "sampling/patches.h"

namespace linocut {
namespace {

constexpr int kSquare = 8;
constexpr int kColours = 3;
constexpr int kTrials = 4;
constexpr int kTrialPatches = 16;  // in a side
constexpr double kRidge = 0.01;

// Most of a picture is flat, so it is blocks of one value, with some noise on them.
std::vector<float> trial_latent(const LatentLayout& layout, Noise& noise) {
  constexpr float kFlat = 0.7F, kRough = 0.4F;
  const int block = 2 * layout.patch;
  const int side = layout.grid.width;
  const std::vector<float> flat = noise.draw(layout.size());
  std::vector<float> latent = noise.draw(layout.size());
  for (int64_t i = 0; i < std::ssize(latent); ++i)
    latent[i] = kRough * latent[i] + kFlat * flat[i - i % block - i / side % block * side];
  return latent;
}

// Each of `count` rows is an equation's coefficients, which are positive definite, and then its
// right sides. Those become the solutions.
void solve(std::vector<double>& system, int count) {
  const int width = system.size() / count;
  for (int pivot = 0; pivot < count; ++pivot) {
    double* own = &system[pivot * width];
    std::transform(own, own + width, own, [by = own[pivot]](double x) { return x / by; });
    for (double* row = system.data(); row != system.data() + system.size(); row += width) {
      const double factor = row == own ? 0 : row[pivot];
      for (int col = pivot; col < width; ++col) row[col] -= factor * own[col];
    }
  }
}

}  // namespace

PreviewMap::PreviewMap(Context& context, const Model& model)
    : across_(std::max(model.cell_side() / kSquare, 1)) {
  const int cell = model.cell_side();
  const int side = kTrialPatches * cell;
  const LatentLayout layout = model.latent_layout({side, side});
  features_ = layout.features();
  const int inputs = features_ + 1;
  const int outputs = across_ * across_ * kColours;
  const int width = inputs + outputs;
  std::vector<double> system(inputs * width);
  Noise noise(0, DType::kF32);
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::vector<float> latent = trial_latent(layout, noise);
    const Buffer decoded = model.the<Autoencoder>().decode(context, latent, layout.grid, 1);
    const std::vector<float> pixels = context.download_floats(decoded);
    if (context.is_rehearsal()) return;
    for (int token = 0; token < kTrialPatches * kTrialPatches; ++token) {
      std::vector<double> seen(width);
      layout.for_each_feature(token, [&](int feature, int64_t at) { seen[feature] = latent[at]; });
      seen[features_] = 1;
      const int corner = (token / kTrialPatches * side + token % kTrialPatches) * cell;
      for (int y = 0; y < cell; ++y) {
        for (int x = 0; x < cell; ++x) {
          const float* pixel = &pixels[(corner + y * side + x) * decoded.cols];
          const int square = y * across_ / cell * across_ + x * across_ / cell;
          for (int c = 0; c < kColours; ++c)
            seen[inputs + square * kColours + c] +=
                std::clamp(pixel[c], -1.0F, 1.0F) * across_ * across_ / (cell * cell);
        }
      }
      for (int row = 0; row < inputs; ++row) {
        for (int col = 0; col < width; ++col) system[row * width + col] += seen[row] * seen[col];
        if (row < features_) system[row * width + row] += kRidge;
      }
    }
  }
  solve(system, inputs);
  rows_.resize(round_up(outputs, op::kWidthMultiple) * inputs);
  for (int i = 0; i < outputs * inputs; ++i)
    rows_[i] = system[i % inputs * width + inputs + i / inputs];
}

Image PreviewMap::show(Context& context, const Tensor& patches, Grid grid,
                       const Fault& fault) const {
  const int outputs = rows_.size() / (features_ + 1);
  const Buffer weight = context.upload(DType::kBf16, outputs, features_, [&](int64_t row, auto to) {
    std::copy_n(&rows_[row * (features_ + 1)], features_, to.begin());
  });
  const Buffer bias = context.upload(DType::kF32, 1, outputs, [&](int64_t, auto to) {
    for (int i = 0; i < outputs; ++i) to[i] = rows_[i * (features_ + 1) + features_];
  });
  const Buffer colours = context.make(DType::kF32, patches.rows, outputs);
  context.run(op::Linear{patches, {weight, bias}, colours});
  const std::vector<uint8_t> bytes = to_bytes(context, colours, fault);
  Image image{grid.width * across_, grid.height * across_};
  for (int y = 0; y < image.height && !bytes.empty(); ++y) {
    for (int x = 0; x < grid.width; ++x) {
      const uint8_t* from =
          &bytes[(y / across_ * grid.width + x) * outputs + y % across_ * across_ * kColours];
      image.pixels.insert(image.pixels.end(), from, from + across_ * kColours);
    }
  }
  return image;
}

}  // namespace linocut
