#pragma once

#include <cmath>
#include <numbers>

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

LINOCUT_SHARED float sigmoid(float x) { return 1 / (1 + expf(-x)); }

LINOCUT_SHARED float evaluate(Function function, float x) {
  switch (function) {
    case Function::kSilu:
      return x / (1 + expf(-x));
    case Function::kOnePlus:
      return 1 + x;
    case Function::kTanh:
      return tanhf(x);
    case Function::kSigmoid:
      return sigmoid(x);
    case Function::kGelu:
      return x / 2 * erfcf(-x * std::numbers::sqrt2_v<float> / 2);
    default:
      return x;
  }
}

// GELU's tanh form is x * sigmoid(this).
LINOCUT_SHARED float gelu_argument(float x) { return x * (1.5957691F + 0.07135481F * x * x); }

inline const Tensor& extent(const Map& op) { return op.x; }
LINOCUT_SHARED void apply(const Map& op, int row, int col) {
  float value = evaluate(op.function, load(op.x, row, col));
  if (!op.gain.empty()) value *= load(op.gain, op.gain.rows > 1 ? row : 0, col);
  if (!op.bias.empty()) value += load(op.bias, op.bias.rows > 1 ? row : 0, col);
  store(op.out, row, col, value);
}

inline const Tensor& extent(const DepthwiseConvolution& op) { return op.out; }
LINOCUT_SHARED void apply(const DepthwiseConvolution& op, int row, int col) {
  const float* filter = op.filters.row<float>(0) + col * op.taps.cells();
  const int left = row % op.grid.width - op.before.width;
  const int top = row / op.grid.width - op.before.height;
  float sum = op.bias.empty() ? 0 : load(op.bias, 0, col);
  for (int y = top; y < top + op.taps.height; ++y) {
    for (int x = left; x < left + op.taps.width; ++x, ++filter) {
      if (x < 0 || x >= op.grid.width || y < 0 || y >= op.grid.height) continue;
      sum += *filter * load(op.x, y * op.grid.width + x, col);
    }
  }
  store(op.out, row, col, evaluate(op.function, sum));
}

inline const Tensor& extent(const Windows& op) { return op.windows; }
LINOCUT_SHARED void apply(const Windows& op, int row, int col) {
  const auto [width, height] = op.window;
  const int across = (op.grid.width + width - 1) / width;
  const int window = row / (width * height);
  const int x = window % across * width + row % width;
  const int y = window / across * height + row / width % height;
  const int pixel = (y < op.grid.height ? y : op.grid.height - 1) * op.grid.width +
                    (x < op.grid.width ? x : op.grid.width - 1);
  if (!op.join) {
    store(op.windows, row, col, load(op.image, pixel, col));
  } else if (x < op.grid.width && y < op.grid.height) {
    store(op.image, pixel, col, load(op.windows, row, col));
  }
}

inline const Tensor& extent(const Spread& op) { return op.out; }
LINOCUT_SHARED void apply(const Spread& op, int row, int col) {
  const int x = row % (2 * op.grid.width);
  const int y = row / (2 * op.grid.width);
  const int repeats = static_cast<int>(op.out.cols) * op.phases / static_cast<int>(op.x.cols);
  const int channel = ((col + 1) * op.phases - 4 + y % 2 * 2 + x % 2) / repeats;
  store(op.out, row, col, load(op.x, y / 2 * op.grid.width + x / 2, channel));
}

inline const Tensor& extent(const Condense& op) { return op.out; }

LINOCUT_SHARED void apply(const Condense& op, int row, int col) {
  const int side = op.phases > 1 ? 2 : 1;
  const int across = op.grid.width / side;
  const int corner = (row / across * op.grid.width + row % across) * side;
  const int run = static_cast<int>(op.x.cols) * op.phases / static_cast<int>(op.out.cols);
  float sum = 0;
  for (int i = col * run; i < (col + 1) * run; ++i) {
    const int pixel = i % op.phases - (op.phases - side * side);
    if (pixel >= 0)
      sum += load(op.x, corner + pixel / 2 * op.grid.width + pixel % 2, i / op.phases);
  }
  store(op.out, row, col, sum / run);
}

inline const Tensor& extent(const WeightedSum& op) { return op.out; }
LINOCUT_SHARED void apply(const WeightedSum& op, int row, int col) {
  float sum = 0;
  for (int i = 0; i < op.count; ++i) sum += op.weights[i] * load(op.terms[i], row, col);
  store(op.out, row, col, sum);
  if (!op.fault.empty()) flag_unless_finite(sum, op.fault);
}

inline const Tensor& extent(const FromPixels& op) { return op.x; }

LINOCUT_SHARED void apply(const FromPixels& op, int row, int col) {
  store(op.out, row, col, op.x.row<uint8_t>(row)[col] / 127.5F - 1);
}

inline const Tensor& extent(const ToPixels& op) { return op.x; }
LINOCUT_SHARED void apply(const ToPixels& op, int row, int col) {
  const float value = load(op.x, row, col);
  const float level = 255 * fminf(fmaxf(value / 2 + 0.5F, 0), 1);
  op.out.row<uint8_t>(0)[row * op.x.cols + col] =
      static_cast<uint8_t>(op.truncate ? level : rintf(level));
  flag_unless_finite(value, op.fault);
}

// The factor on a head's state, and the share of its error that is corrected.
struct DeltaRates {
  float kept, strength;
};

LINOCUT_SHARED DeltaRates rates_of(const DeltaRule& op, int token, int head) {
  const float decay = load(op.decay, token, head) + load(op.decay_bias, 0, head);
  const float softplus = fmaxf(decay, 0) + log1pf(expf(-fabsf(decay)));
  return {expf(-expf(load(op.log_rate, 0, head)) * softplus),
          sigmoid(load(op.strength, token, head))};
}

LINOCUT_SHARED float angle_of(const Rotary& rotary, int64_t token, int pair) {
  if (pair >= rotary.frequencies.cols) return 0;
  return load(rotary.positions, token, rotary.axis_of(pair)) * load(rotary.frequencies, 0, pair);
}

// The columns of a query head or, past those, of a key head.
LINOCUT_SHARED int first_column(const Heads& heads, int head) {
  const int key = head - heads.queries;
  return (key < 0 ? heads.query_slot(head) : heads.first_key() + key) * heads.dim;
}

// Turns pair `pair` of such a head, whose RMS norm comes to a factor of `inverse_rms`.
LINOCUT_SHARED void rotate_pair(const HeadRotation& rotation, const Tensor& qkv, int64_t token,
                                int head, int pair, float inverse_rms, float cosine, float sine) {
  const int pairs = rotation.rotary.frequencies.cols;
  const bool adjacent = rotation.rotary.pairing == Pairing::kAdjacent || pair >= pairs;
  const int first = adjacent ? 2 * pair : pair;
  const int second = first + (adjacent ? 1 : pairs);
  const int column = first_column(rotation.heads, head);
  const Tensor& gain = head < rotation.heads.queries ? rotation.query_gain : rotation.key_gain;
  const auto normed = [&](int channel) {
    const float value = load(qkv, token, column + channel);
    return gain.empty() ? value : value * inverse_rms * load(gain, 0, channel);
  };
  const float a = normed(first);
  const float b = normed(second);
  store(qkv, token, column + first, a * cosine - b * sine);
  store(qkv, token, column + second, a * sine + b * cosine);
}

inline Map appending(const QkvLinear& op) {
  return {.x = op.appended, .out = op.out.slice_rows(op.x.rows, op.appended.rows)};
}

}  // namespace linocut::op
