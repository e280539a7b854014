#include "weights/row_math.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "core/portable.h"

namespace linocut {
namespace {

// The sums of one tile stay in registers.
constexpr int kTileRows = 4;
constexpr int kTileCols = 32;

thread_local std::vector<std::vector<float>> spare_memory;

// `left` has whole tiles of rows. `panels` is the right factor as [cols / kTileCols, rank,
// kTileCols].
LINOCUT_VECTORIZED void add_product(const float* __restrict left, const float* __restrict panels,
                                    int64_t rows, int64_t cols, int64_t rank,
                                    float* __restrict to) {
  for (int64_t col = 0; col < cols; col += kTileCols, panels += rank * kTileCols) {
    const int64_t width = std::min<int64_t>(kTileCols, cols - col);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      float sums[kTileRows][kTileCols] = {};
      for (int64_t k = 0; k < rank; ++k) {
#pragma GCC unroll 4
        for (int i = 0; i < kTileRows; ++i) {
          const float factor = left[(row + i) * rank + k];
#pragma GCC unroll 32
          for (int j = 0; j < kTileCols; ++j) sums[i][j] += factor * panels[k * kTileCols + j];
        }
      }
      for (int i = 0; i < kTileRows && row + i < rows; ++i) {
        for (int j = 0; j < width; ++j) to[(row + i) * cols + col + j] += sums[i][j];
      }
    }
  }
}

}  // namespace

StoredTensor computed(std::string origin, Shape shape, RowWriter write) {
  const int64_t row_bytes = element_count(shape) / shape[0] * sizeof(float);
  return {std::move(origin), "F32", DType::kF32, std::move(shape),
          [row_bytes, write = std::move(write)](int64_t offset, std::span<std::byte> to) {
            write(offset / row_bytes,
                  {reinterpret_cast<float*>(to.data()), to.size() / sizeof(float)});
          }};
}

Scratch::Scratch(size_t count) {
  if (!spare_memory.empty()) {
    memory_ = std::move(spare_memory.back());
    spare_memory.pop_back();
  }
  if (memory_.size() < count) memory_.resize(count);
  std::span<float>::operator=({memory_.data(), count});
}

Scratch::~Scratch() { spare_memory.push_back(std::move(memory_)); }

Scratch& Scratch::zeroed() {
  std::fill_n(data(), size(), 0.0F);
  return *this;
}

LINOCUT_VECTORIZED void add_scaled(float* __restrict to, const float* from, int64_t count,
                                   float factor) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

LINOCUT_VECTORIZED void add_products(float* __restrict to, const float* a, const float* b,
                                     int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += a[i] * b[i];
}

LINOCUT_VECTORIZED float sum_of_squares(const float* values, int64_t count) {
  float sums[kTileCols] = {};
  int64_t at = 0;
  for (; at + kTileCols <= count; at += kTileCols) {
    for (int j = 0; j < kTileCols; ++j) sums[j] += values[at + j] * values[at + j];
  }
  for (; at < count; ++at) sums[0] += values[at] * values[at];
  return std::accumulate(sums, sums + kTileCols, 0.0F);
}

RowWriter product_adder(const StoredTensor& left, const StoredTensor& right, float factor) {
  const int64_t rank = right.shape[0];
  const int64_t cols = right.shape[1];
  const auto panels = std::make_shared<std::vector<float>>(rank * round_up(cols, kTileCols));
  const Scratch row(cols);
  for (int64_t k = 0; k < rank; ++k) {
    right.read_floats(k * cols, row);
    for (int64_t col = 0; col < cols; col += kTileCols) {
      add_scaled(&(*panels)[col * rank + k * kTileCols], &row[col],
                 std::min<int64_t>(kTileCols, cols - col), factor);
    }
  }
  return [left, panels, rank, cols](int64_t first, std::span<float> to) {
    const int64_t rows = to.size() / cols;
    Scratch factors(round_up(rows, kTileRows) * rank);
    left.read_floats(first * rank, factors.zeroed().first(rows * rank));
    add_product(factors.data(), panels->data(), rows, cols, rank, to.data());
  };
}

}  // namespace linocut
