#include "core/convert.h"

#include <algorithm>
#include <cstring>

#include "core/elements.h"

namespace linocut {
namespace {

LINOCUT_VECTORIZED void narrow(const float* __restrict from, int64_t count, uint16_t* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = to_bf16(from[i]);
}

LINOCUT_VECTORIZED float quantize(const float* __restrict from, int64_t count, uint8_t* to) {
  // As integers, magnitudes keep their order and NaN is the largest.
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, bits_of(from[i]) & 0x7FFFFFFF);
  const float scale = fp8_scale(float_of(largest));
  const float inverse = 1 / scale;
  for (int64_t i = 0; i < count; ++i) to[i] = to_fp8(from[i] * inverse);
  return scale;
}

}  // namespace

LINOCUT_VECTORIZED void widen(DType type, const void* from, int64_t count, float* __restrict to) {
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
    case DType::kU8:
      std::copy_n(bytes, count, to);
      return;
  }
}

void store_row(const float* from, const Tensor& to, int64_t row) {
  if (to.type == DType::kFp8) {
    to.scales[row] = quantize(from, to.cols, to.row<uint8_t>(row));
  } else if (to.type == DType::kBf16) {
    narrow(from, to.cols, to.row<uint16_t>(row));
  } else {
    std::copy_n(from, to.cols, to.row<float>(row));
  }
}

}  // namespace linocut
