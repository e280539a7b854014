#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"
#include "ops/elementwise.h"

namespace linocut::cpu {
namespace {

float inverse_rms(const float* x, int64_t count, float eps) {
  return 1 / std::sqrt(sum_of_squares(x, count) / count + eps);
}

void normalize(float* x, int64_t count, const op::Norm& norm) {
  if (norm.centred) {
    const float mean = sum(x, count) / count;
    for (int64_t i = 0; i < count; ++i) x[i] -= mean;
  }
  scale_and_shift(x, count, inverse_rms(x, count, norm.eps), norm.gain.row<float>(0),
                  norm.bias.row<float>(0));
  if (norm.silu) silu(x, count);
}

struct Moments {
  std::vector<double> sums, squares;
};

// By channel. In FP64, a mean far from zero does not swamp the variance.
LINOCUT_VECTORIZED Moments moments_of(const Tensor& x) {
  Moments moments{std::vector<double>(x.cols), std::vector<double>(x.cols)};
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t channel = 0; channel < x.cols; ++channel) {
      const double value = op::load(x, row, channel);
      moments.sums[channel] += value;
      moments.squares[channel] += value * value;
    }
  }
  return moments;
}

}  // namespace

void run(const op::RowPass& op) {
  const int64_t width = op.x.cols;
#pragma omp parallel
  {
    std::vector<float> x(width);
    std::vector<float> other(width);
#pragma omp for
    for (int64_t row = 0; row < op.x.rows; ++row) {
      widen(op.x.type, op.x.row(row), width, x.data());
      if (!op.branch.values.empty()) {
        widen(op.branch.values.type, op.branch.values.row(row), width, other.data());
        normalize(other.data(), width, op.branch.norm);
        scale_and_shift(x.data(), width, 1, nullptr, other.data());
        store_row(x.data(), op.x, row);
      }
      if (!op.norm.gain.empty()) normalize(x.data(), width, op.norm);
      if (op.out.empty()) continue;
      for (int copy = 0; copy < op.form.copies(); ++copy) {
        scale_and_shift(x.data(), width, 1, op.form.smoothing.row<float>(copy), nullptr);
        rotate(x.data(), width, op.form.rotation);
        store_row(x.data(), op.out, copy * op.x.rows + row);
      }
    }
  }
}

void rotate_heads(const op::HeadRotation& rotation, const Tensor& qkv) {
  const int dim = rotation.heads.dim;
#pragma omp parallel for
  for (int64_t token = 0; token < qkv.rows; ++token) {
    float cosines[op::kMaxHeadDim / 2];
    float sines[op::kMaxHeadDim / 2];
    for (int pair = 0; pair < dim / 2; ++pair) {
      sincosf(angle_of(rotation.rotary, token, pair), &sines[pair], &cosines[pair]);
    }
    for (int head = 0; head < rotation.heads.queries + rotation.heads.keys; ++head) {
      float values[op::kMaxHeadDim];
      widen(qkv.type, qkv.row<uint16_t>(token) + first_column(rotation.heads, head), dim, values);
      const float factor = inverse_rms(values, dim, rotation.eps);
      for (int pair = 0; pair < dim / 2; ++pair) {
        rotate_pair(rotation, qkv, token, head, pair, factor, cosines[pair], sines[pair]);
      }
    }
  }
}

void run(const op::MeanRow& op) {
  const Moments moments = moments_of(op.x);
  for (int64_t col = 0; col < op.x.cols; ++col)
    op.out.row<float>(0)[col] = moments.sums[col] / op.x.rows;
}

void run(const op::GroupNorm& op) {
  // A fixed split, so that the result does not depend on the number of threads.
  constexpr int64_t kRowsPerPart = 2048;
  std::vector<Moments> parts(ceil_div(op.x.rows, kRowsPerPart));
#pragma omp parallel for
  for (size_t part = 0; part < parts.size(); ++part) {
    const int64_t first = part * kRowsPerPart;
    parts[part] = moments_of(op.x.slice_rows(first, std::min(kRowsPerPart, op.x.rows - first)));
  }

  const int64_t channels = op.x.cols;
  const int64_t group_width = channels / op.groups;
  std::vector<float> gains(channels);
  std::vector<float> biases(channels);
  for (int64_t first = 0; first < channels; first += group_width) {
    double mean = 0;
    double square = 0;
    for (const Moments& part : parts) {
      for (int64_t c = first; c < first + group_width; ++c) {
        mean += part.sums[c] / (op.x.rows * group_width);
        square += part.squares[c] / (op.x.rows * group_width);
      }
    }
    const double factor = 1 / std::sqrt(std::max(square - mean * mean, 0.0) + op.eps);
    for (int64_t c = first; c < first + group_width; ++c) {
      gains[c] = factor * op.gain.row<float>(0)[c];
      biases[c] = op.bias.row<float>(0)[c] - mean * gains[c];
    }
  }

#pragma omp parallel for
  for (int64_t row = 0; row < op.x.rows; ++row) {
    float values[op::kMaxGroupNormChannels];
    widen(op.x.type, op.x.row(row), channels, values);
    scale_and_shift(values, channels, 1, gains.data(), biases.data());
    if (op.silu) silu(values, channels);
    store_row(values, op.out, row);
  }
}

}  // namespace linocut::cpu
