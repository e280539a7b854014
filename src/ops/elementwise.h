#pragma once

#include <cmath>

#include "core/elements.h"
#include "ops/ops.h"

// The element-wise operations, once for both back ends.
namespace linocut::op {

LINOCUT_SHARED float load(const Tensor& tensor, int64_t row, int64_t col) {
  return tensor.type == DType::kF32 ? tensor.row<float>(row)[col]
                                    : from_bf16(tensor.row<uint16_t>(row)[col]);
}

LINOCUT_SHARED void store(const Tensor& tensor, int64_t row, int64_t col, float value) {
  if (tensor.type == DType::kF32) {
    tensor.row<float>(row)[col] = value;
  } else {
    tensor.row<uint16_t>(row)[col] = to_bf16(value);
  }
}

LINOCUT_SHARED void flag_unless_finite(float value, const Tensor& fault) {
  if (!std::isfinite(value)) *fault.row<float>(0) = 1;
}

inline const Tensor& extent(const Map& op) { return op.x; }
LINOCUT_SHARED void apply(const Map& op, int64_t row, int64_t col) {
  float value = load(op.x, row, col);
  if (op.function == Function::kSilu) value /= 1 + expf(-value);
  if (op.function == Function::kOnePlus) value += 1;
  if (op.function == Function::kTanh) value = tanhf(value);
  store(op.out, row, col, op.gain.empty() ? value : value * load(op.gain, 0, col));
}

inline const Tensor& extent(const EulerStep& op) { return op.latent; }
LINOCUT_SHARED void apply(const EulerStep& op, int64_t row, int64_t col) {
  float velocity = load(op.positive, row, col);
  if (!op.negative.empty()) {
    velocity += (op.guidance - 1) * (velocity - load(op.negative, row, col));
  }
  const float value = load(op.latent, row, col) + op.dt * velocity;
  store(op.latent, row, col, value);
  flag_unless_finite(value, op.fault);
}

inline const Tensor& extent(const ToPixels& op) { return op.x; }
LINOCUT_SHARED void apply(const ToPixels& op, int64_t row, int64_t col) {
  const float value = load(op.x, row, col);
  const float level = fminf(fmaxf(value / 2 + 0.5F, 0), 1);
  op.out.row<uint8_t>(0)[row * op.x.cols + col] = static_cast<uint8_t>(rintf(255 * level));
  flag_unless_finite(value, op.fault);
}

LINOCUT_SHARED float angle_of(const Rotary& rotary, int64_t token, int pair) {
  return load(rotary.positions, token, rotary.axis_of(pair)) * load(rotary.frequencies, 0, pair);
}

// Turns pair `pair` of one head, whose RMS norm comes to a factor of `inverse_rms`.
LINOCUT_SHARED void rotate_pair(const HeadRotation& rotation, const Tensor& qkv, int64_t token,
                                int head, int pair, float inverse_rms, float cosine, float sine) {
  const int dim = rotation.heads.dim;
  const bool adjacent = rotation.rotary.pairing == Pairing::kAdjacent;
  const int first = adjacent ? 2 * pair : pair;
  const int second = adjacent ? first + 1 : first + dim / 2;
  const Tensor& gain = head < rotation.heads.queries ? rotation.query_gain : rotation.key_gain;
  const float a = load(qkv, token, head * dim + first) * inverse_rms * load(gain, 0, first);
  const float b = load(qkv, token, head * dim + second) * inverse_rms * load(gain, 0, second);
  store(qkv, token, head * dim + first, a * cosine - b * sine);
  store(qkv, token, head * dim + second, a * sine + b * cosine);
}

}  // namespace linocut::op
