#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "evaluate/distances/backdrop.h"
#include "evaluate/distances/lpips_weights.h"
#include "linocut/compare.h"

namespace linocut {
namespace {

// Anything smaller leaves the second pooling no window.
constexpr int kLeastSide = 31;

Features normalize(const Image& image) {
  constexpr float kShift[kRgb] = {-0.030F, -0.088F, -0.188F};
  constexpr float kScale[kRgb] = {0.458F, 0.448F, 0.450F};
  Features features{image.height, image.width, kRgb};
  for (size_t i = 0; i < image.pixels.size(); ++i) {
    features.values[i] = (image.pixels[i] / 127.5F - 1 - kShift[i % kRgb]) / kScale[i % kRgb];
  }
  return features;
}

// The mean over positions of the weighted, squared distance between unit vectors.
double feature_distance(const Features& a, const Features& b, const std::vector<float>& weights) {
  const auto norm = [&](const float* x) {
    return std::sqrt(std::transform_reduce(x, x + a.channels, x, 0.0F)) + 1e-10F;
  };
  std::vector<double> rows(a.height);
  parallel_for(a.height, worker_count(), [&](int64_t y, int /*worker*/) {
    double total = 0;
    for (int64_t x = 0; x < a.width; ++x) {
      const float* p = a.at(y, x);
      const float* q = b.at(y, x);
      const float p_norm = norm(p);
      const float q_norm = norm(q);
      for (int64_t c = 0; c < a.channels; ++c) {
        const float difference = p[c] / p_norm - q[c] / q_norm;
        total += weights[c] * difference * difference;
      }
    }
    rows[y] = total;
  });
  return std::reduce(rows.begin(), rows.end()) / (a.height * a.width);
}

}  // namespace

struct Lpips::State {
  std::vector<LpipsStage> stages;
  const Observer& observer;
  std::unique_ptr<Backend> cpu = open_backend("cpu");

  double operator()(const Image& a, const Image& b) const {
    Features pair[] = {normalize(a), normalize(b)};
    double total = 0;
    for (const LpipsStage& stage : stages) {
      for (Features& features : pair) {
        observer.throw_if_cancelled();
        if (stage.pools_first) features = max_pool(features);
        features = stage.convolution(*cpu, features);
      }
      total += feature_distance(pair[0], pair[1], stage.channel_weights);
    }
    return total;
  }
};

Lpips::Lpips(const fs::path& weights, Observer& observer)
    : state_(new State{read_lpips_stages(weights, observer), observer}) {}

Lpips::~Lpips() = default;

double Lpips::distance(const Image& a, const Image& b) const {
  check_pair("LPIPS", a, b, kLeastSide);
  return over_backdrops(a, b, *state_).second;
}

}  // namespace linocut
