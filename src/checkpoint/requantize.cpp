#include "checkpoint/requantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numbers>
#include <vector>

#include "checkpoint/row_math.h"
#include "core/convert.h"
#include "core/elements.h"

namespace linocut {
namespace {

constexpr int kBlock = block_of(DType::kQ8Zero).columns;
constexpr int64_t kCachedValues = 64 << 10;

// How much coarser than need be a row's grid is.
float headroom(DType type, int64_t row, const float* values, int64_t cols, float largest) {
  const auto chance = static_cast<float>(std::fmod(row * std::numbers::phi, 1.0));
  // FP8's grid repeats with each octave, of which it has plenty.
  if (type == DType::kFp8) return std::exp2(chance);
  // Enough to move a typical code by half a step or more.
  const float typical = std::sqrt(sum_of_squares(values, cols) / cols) / largest * kInt8Max;
  return 1 + std::min(0.5F, (1 + chance) / (2 * typical));
}

LINOCUT_VECTORIZED void encode(DType type, const float* __restrict from, int64_t count,
                               float factor, uint8_t* to) {
  if (type == DType::kFp8) {
    for (int64_t i = 0; i < count; ++i) to[i] = to_fp8(from[i] * factor);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = to_int8(from[i] * factor);
  }
}

// A block is an FP16 step and its codes. Steps are fractions of the row's, rounded up.
LINOCUT_VECTORIZED void encode_blocks(const float* __restrict from, int64_t count, float row_step,
                                      float largest, uint8_t* __restrict to) {
  constexpr float kLeastStep = 0x1p-14F;
  constexpr uint32_t kExponentShift = (127 - 15) << 10;
  for (const float* end = from + count; from < end; from += kBlock) {
    uint32_t most = 0;
    for (int i = 0; i < kBlock; ++i) most = std::max(most, bits_of(from[i]) & 0x7FFFFFFF);
    const uint32_t upper = (bits_of(std::max(kLeastStep, float_of(most) / largest)) >> 13) + 1;
    const uint16_t step = upper - kExponentShift;
    std::memcpy(to, &step, sizeof step);
    to += sizeof step;
    const float factor = 1 / (float_of(upper << 13) * row_step);
    for (int i = 0; i < kBlock; ++i) to[i] = to_int8(from[i] * factor);
    to += kBlock;
  }
}

// Returns the row's scale.
float encode_row(DType type, int64_t row, const float* values, int64_t cols, std::byte* to) {
  const float largest = scale_for(largest_magnitude(values, cols), 1);
  const float scale = largest / (type == DType::kFp8 ? kFp8Max : kInt8Max) *
                      headroom(type, row, values, cols, largest);
  auto* codes = reinterpret_cast<uint8_t*>(to);
  if (type == DType::kQ8Zero) {
    encode_blocks(values, cols, scale, largest, codes);
  } else {
    encode(type, values, cols, 1 / scale, codes);
  }
  return scale;
}

}  // namespace

DType type_for_changes(const Layer& layer) {
  const DType stored = layer.weight.type;
  if (!is_quantized(stored)) return stored;
  if (is_quantized(layer.input.type)) return layer.input.type;
  if (stored == DType::kInt8) return stored;
  // FP8 keeps small columns beside large ones, which integers would lose.
  if (stored != DType::kFp4 && stored < DType::kQ8Zero) return DType::kFp8;
  return layer.weight.cols % kBlock == 0 ? DType::kQ8Zero : DType::kBf16;
}

void requantize(Binding& binding, DType type) {
  const int64_t cols = binding.values.row_elements();
  const int64_t row_bytes = packed_bytes(type, cols);
  // The loader reads a piece's scales after its codes.
  const auto scales = std::make_shared<std::vector<float>>(binding.values.shape[0]);
  const auto read = [=, dense = binding.values, factors = binding.column_factors,
                     rotation = binding.rotation](int64_t offset, std::span<std::byte> to) {
    const int64_t together = round_up(ceil_div(kCachedValues, cols), 8);
    int64_t row = offset / row_bytes;
    while (!to.empty()) {
      const Scratch rows(std::min<int64_t>(together, to.size() / row_bytes) * cols);
      dense.read_floats(row * cols, rows);
      for (float* values = rows.data(); values < rows.data() + rows.size(); values += cols, ++row) {
        if (factors)
          std::transform(factors->begin(), factors->end(), values, values, std::multiplies<>());
        rotate(values, cols, rotation);
        (*scales)[row] = encode_row(type, row, values, cols, to.data());
        to = to.subspan(row_bytes);
      }
    }
  };
  binding.values.type = type;
  binding.values.read = read;
  binding.scales = computed(binding.values.origin, {std::ssize(*scales)},
                            [scales](int64_t first, std::span<float> to) {
                              std::copy_n(&(*scales)[first], to.size(), to.begin());
                            });
  binding.column_factors = nullptr;
  binding.rotation = 1;
}

}  // namespace linocut
