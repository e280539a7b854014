#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.h"

namespace linocut {

// The types from kFp4 on keep scales for blocks of columns inside each row. core/blocks.h says how.
enum class DType : uint8_t {
  kF32,
  kBf16,
  kF16,
  kU8,
  kFp8,
  kInt8,
  kE5m2,
  kFp4,
  kMxFp8,
  kFp8Blocks,
  kQ8Zero,  // GGUF's, from here on
  kQ4Zero,
  kQ4One,
  kQ5Zero,
  kQ5One,
  kIq4Nl,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Xs,
};
constexpr DType kLastDType = DType::kIq4Xs;
constexpr int kFp4Block = 16;

LINOCUT_SHARED constexpr bool is_quantized(DType type) { return type >= DType::kFp8; }
LINOCUT_SHARED constexpr bool has_blocks(DType type) { return type >= DType::kFp4; }

// A type without blocks has one column in each.
struct BlockFormat {
  const char* name;
  int columns, bytes;
};

LINOCUT_SHARED constexpr BlockFormat block_of(DType type) {
  constexpr BlockFormat kFormats[] = {
      {"fp32", 1, 4},     {"bf16", 1, 2},           {"fp16", 1, 2},     {"u8", 1, 1},
      {"fp8", 1, 1},      {"int8", 1, 1},           {"fp8-e5m2", 1, 1}, {"nvfp4", kFp4Block, 9},
      {"mxfp8", 32, 33},  {"fp8-blocks", 128, 132}, {"q8_0", 32, 34},   {"q4_0", 32, 18},
      {"q4_1", 32, 20},   {"q5_0", 32, 22},         {"q5_1", 32, 24},   {"iq4_nl", 32, 18},
      {"q2_k", 256, 84},  {"q3_k", 256, 110},       {"q4_k", 256, 144}, {"q5_k", 256, 176},
      {"q6_k", 256, 210}, {"iq4_xs", 256, 136}};
  static_assert(sizeof kFormats / sizeof kFormats[0] == static_cast<int>(kLastDType) + 1);
  return kFormats[static_cast<int>(type)];
}

// Not for types with blocks.
LINOCUT_SHARED constexpr int size_of(DType type) {
  if (type == DType::kF32) return 4;
  return type == DType::kBf16 || type == DType::kF16 ? 2 : 1;
}

constexpr int64_t packed_bytes(DType type, int64_t cols) {
  return cols / block_of(type).columns * block_of(type).bytes;
}

constexpr const char* name_of(DType type) { return block_of(type).name; }

// The type that a layer's weight is held in, and the type that it is multiplied in.
struct Form {
  DType weight = DType::kBf16;
  DType input = DType::kBf16;

  bool operator==(const Form&) const = default;
};

// A view of a row-major matrix in one back end's memory. A vector is one row. An image has a row
// for each pixel and a column for each channel.
struct Tensor {
  // Rows start on multiples of this many bytes, and padding belongs to the tensor.
  static constexpr int kRowAlignment = 32;
  static constexpr int kAlignment = 256;

  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_bytes = 0;  // from one row to the next; 0 repeats one row
  std::byte* data = nullptr;
  float* scales = nullptr;  // if quantized: element (r, c) stands for its code times scales[r]

  // A tensor that has no memory yet.
  static Tensor shaped(DType type, int64_t rows, int64_t cols) {
    return {type, rows, cols, round_up(packed_bytes(type, cols), kRowAlignment)};
  }

  int64_t value_bytes() const { return round_up(rows * row_bytes, kAlignment); }
  int64_t storage_bytes() const {
    return value_bytes() + (is_quantized(type) ? round_up(rows * 4, kAlignment) : 0);
  }

  // The same shape over storage_bytes() of memory.
  Tensor placed_at(std::byte* memory) const {
    Tensor placed = *this;
    placed.data = memory;
    if (is_quantized(type)) placed.scales = reinterpret_cast<float*>(memory + value_bytes());
    return placed;
  }

  LINOCUT_SHARED bool empty() const { return rows == 0; }

  template <typename T = std::byte>
  LINOCUT_SHARED T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * row_bytes);
  }

  Tensor slice_rows(int64_t first, int64_t count) const {
    return {
        type, count, cols, row_bytes, data ? row(first) : data, scales ? scales + first : scales};
  }

  Tensor slice_cols(int64_t first, int64_t count) const {
    return {type, rows, count, row_bytes, data ? data + first * size_of(type) : data, scales};
  }

  // The same elements in rows of another width. There must be no padding between them.
  Tensor with_cols(int64_t width) const {
    return {type, rows * cols / width, width, width * size_of(type), data};
  }

  Tensor repeat_row(int64_t count) const { return {type, count, cols, 0, data}; }
};

}  // namespace linocut
