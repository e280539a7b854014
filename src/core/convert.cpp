#include "core/convert.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/blocks.h"

namespace linocut {
namespace {

LINOCUT_VECTORIZED void narrow(const float* __restrict from, int64_t count, uint16_t* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = to_bf16(from[i]);
}

// As integers, magnitudes keep their order and NaN is the largest.
inline float largest_of(const float* values, int64_t count) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, bits_of(values[i]) & 0x7FFFFFFF);
  return float_of(largest);
}

LINOCUT_VECTORIZED float quantize(DType type, const float* __restrict from, int64_t count,
                                  uint8_t* to) {
  const float scale = scale_for(largest_of(from, count), type == DType::kFp8 ? kFp8Max : kInt8Max);
  const float inverse = 1 / scale;
  if (type == DType::kFp8) {
    for (int64_t i = 0; i < count; ++i) to[i] = to_fp8(from[i] * inverse);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = to_int8(from[i] * inverse);
  }
  return scale;
}

LINOCUT_VECTORIZED void quantize_fp4(const float* __restrict from, int64_t count, float scale,
                                     uint8_t* __restrict to) {
  constexpr int64_t kRun =
      32 * kFp4Block;  // in runs, so that each loop is long enough to vectorize
  uint8_t* __restrict block_scales = to + count / 2;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t blocks = std::min(kRun, count - first) / kFp4Block;
    const float* values = from + first;
    float factors[kRun / kFp4Block];
    float scaled[kRun];
    for (int64_t i = 0; i < blocks; ++i) factors[i] = largest_of(values + i * kFp4Block, kFp4Block);
    for (int64_t i = 0; i < blocks; ++i) {
      const uint8_t code = block_scales[first / kFp4Block + i] =
          to_fp8(factors[i] / kFp4Max / scale);
      factors[i] = float_of(select_bits(code == 0, 0, bits_of(1 / (scale * from_fp8(code)))));
    }
    for (int64_t i = 0; i < blocks; ++i) {
      for (int j = 0; j < kFp4Block; ++j)
        scaled[i * kFp4Block + j] = values[i * kFp4Block + j] * factors[i];
    }
    for (int64_t i = 0; i < blocks * kFp4Block / 2; ++i) {
      to[first / 2 + i] = to_fp4(scaled[2 * i]) | to_fp4(scaled[2 * i + 1]) << 4;
    }
  }
}

template <int kStride>
[[gnu::always_inline]] inline void rotate_digit(float* values, int64_t count, int group) {
  if (kStride >= group) return;
  for (float* x = values; x < values + count; x += 4 * kStride) {
    for (int i = 0; i < kStride; ++i) {
      hadamard_step(x[i], x[i + kStride], x[i + 2 * kStride], x[i + 3 * kStride]);
    }
  }
}

}  // namespace

LINOCUT_VECTORIZED float largest_magnitude(const float* values, int64_t count) {
  return largest_of(values, count);
}

LINOCUT_VECTORIZED bool has_fp8_nan(const uint8_t* codes, int64_t count) {
  uint8_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<uint8_t>(largest, codes[i] | 0x80);
  return largest == 0xFF;
}

LINOCUT_VECTORIZED void rotate(float* values, int64_t count, int group) {
  if (group == 1) return;
  rotate_digit<1>(values, count, group);
  rotate_digit<4>(values, count, group);
  rotate_digit<16>(values, count, group);
  rotate_digit<64>(values, count, group);
  const float factor = 1 / std::sqrt(static_cast<float>(group));
  for (int64_t i = 0; i < count; ++i) values[i] *= factor;
}

[[gnu::flatten]] LINOCUT_VECTORIZED void widen(DType type, const void* from, int64_t count,
                                               float* __restrict to) {
  const auto* bytes = static_cast<const uint8_t*>(from);
  const auto* halves = static_cast<const uint16_t*>(from);
  switch (type) {
    case DType::kF32:
      std::memcpy(to, from, count * sizeof(float));
      return;
    case DType::kBf16:
      for (int64_t i = 0; i < count; ++i) to[i] = from_bf16(halves[i]);
      return;
    case DType::kF16:
      for (int64_t i = 0; i < count; ++i) to[i] = from_f16(halves[i]);
      return;
    case DType::kFp8:
      for (int64_t i = 0; i < count; ++i) to[i] = from_fp8(bytes[i]);
      return;
    case DType::kInt8:
      std::copy_n(static_cast<const int8_t*>(from), count, to);
      return;
    case DType::kE5m2:
      for (int64_t i = 0; i < count; ++i) to[i] = from_e5m2(bytes[i]);
      return;
    case DType::kU8:
      std::copy_n(bytes, count, to);
      return;
    default:
      blocks::with_type(type, [&]<DType kType>() {
        for (int col = 0; col < count; col += 8)
          blocks::read_eight<kType>(bytes, count, col, to + col);
      });
  }
}

LINOCUT_VECTORIZED void store_fp8_row_exactly(const float* __restrict from, const Tensor& to,
                                              int64_t row) {
  const float least = scale_for(largest_of(from, to.cols), kFp8Max);
  const float scale = to.scales[row] = power_of_two_from(least);
  const float inverse = 1 / scale;
  auto* codes = to.row<uint8_t>(row);
  for (int64_t i = 0, cols = to.cols; i < cols; ++i) codes[i] = to_fp8(from[i] * inverse);
}

void store_row(const float* from, const Tensor& to, int64_t row) {
  if (to.type == DType::kFp4) {
    quantize_fp4(from, to.cols, to.scales[row], to.row<uint8_t>(row));
  } else if (is_quantized(to.type)) {
    to.scales[row] = quantize(to.type, from, to.cols, to.row<uint8_t>(row));
  } else if (to.type == DType::kBf16) {
    narrow(from, to.cols, to.row<uint16_t>(row));
  } else {
    std::copy_n(from, to.cols, to.row<float>(row));
  }
}

}  // namespace linocut
