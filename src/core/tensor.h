#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.h"

namespace linocut {

// An FP4 row is NVFP4: two E2M1 codes to a byte, the even column in the low half, and then an E4M3
// scale for every kFp4Block columns.
enum class DType : uint8_t { kF32, kBf16, kF16, kFp8, kInt8, kFp4, kU8 };
constexpr int kFp4Block = 16;

// Not for FP4.
LINOCUT_SHARED constexpr int size_of(DType type) {
  if (type == DType::kF32) return 4;
  return type == DType::kBf16 || type == DType::kF16 ? 2 : 1;
}

constexpr int64_t packed_bytes(DType type, int64_t cols) {
  return type == DType::kFp4 ? cols / 2 + cols / kFp4Block : cols * size_of(type);
}

constexpr bool is_quantized(DType type) {
  return type == DType::kFp8 || type == DType::kInt8 || type == DType::kFp4;
}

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
