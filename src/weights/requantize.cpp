#include "weights/requantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "core/convert.h"
#include "core/elements.h"
#include "weights/row_math.h"

namespace linocut {
namespace {

constexpr int kBlock = block_of(DType::kQ8Zero).columns;
constexpr int64_t kValuesAtOnce = 64 << 10;

// The golden ratio's multiples, which cover [0, 1) evenly.
inline float chance_of(uint32_t index) {
  return static_cast<int>(index * 0x9E3779B9U >> 8) * 0x1p-24F;
}

LINOCUT_VECTORIZED void encode_fp8(const float* __restrict from, int64_t count, float factor,
                                   uint8_t* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = to_fp8(from[i] * factor);
}

// `dither` is the width of the noise that is added first, in steps.
LINOCUT_VECTORIZED void encode_int8(const float* __restrict from, int count, float factor,
                                    float dither, uint32_t seed, uint8_t* to) {
  for (int i = 0; i < count; ++i)
    to[i] = to_int8(from[i] * factor + dither * (chance_of(seed + i) - 0.5F));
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
float encode_row(DType type, int64_t row, const float* values, int64_t cols, uint8_t* to) {
  const float largest = scale_for(largest_magnitude(values, cols), 1);
  if (type == DType::kFp8) {
    // Its grid repeats with each octave, of which it has plenty.
    const float scale = largest / kFp8Max * std::exp2(chance_of(row));
    encode_fp8(values, cols, 1 / scale, to);
    return scale;
  }
  // Coarser by enough to move a typical code half a step or more. Codes beside an outlier are too
  // small for that, and are rounded at random, which adds twice the noise.
  constexpr float kLeastTypicalCode = 12;
  const float typical = std::sqrt(sum_of_squares(values, cols) / cols) / largest * kInt8Max;
  const float scale =
      largest / kInt8Max * (1 + (1 + chance_of(row)) / (2 * std::max(kLeastTypicalCode, typical)));
  if (type == DType::kQ8Zero) {
    encode_blocks(values, cols, scale, largest, to);
  } else {
    encode_int8(values, cols, 1 / scale, typical < kLeastTypicalCode ? 1 : 0, row * row, to);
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
    const int64_t together = round_up(ceil_div(kValuesAtOnce, cols), 8);
    int64_t row = offset / row_bytes;
    while (!to.empty()) {
      const Scratch rows(std::min<int64_t>(together, to.size() / row_bytes) * cols);
      dense.read_floats(row * cols, rows);
      for (float* values = rows.data(); values < rows.data() + rows.size(); values += cols, ++row) {
        if (factors)
          std::transform(factors->begin(), factors->end(), values, values, std::multiplies<>());
        rotate(values, cols, rotation);
        (*scales)[row] = encode_row(type, row, values, cols, reinterpret_cast<uint8_t*>(to.data()));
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
