#pragma once

#include "backends/cuda/gemm/plan.h"
#include "backends/cuda/sm90/mma.cuh"

namespace linocut::cuda::gemm {

// One thread's sums in 64 rows of a tile, and the steps that epilogues share. An epilogue does all
// its loads before its first store, which leaves the compiler free to overlap them.
template <int kCols>
struct Sums {
  static constexpr int kRows = 2;
  static constexpr int kPairs = kCols / 8;

  Fragment<kCols>& fragment;
  const Schedule& schedule;
  const Tile& tile;
  int first_row;           // in the tile
  int output_rows[kRows];  // -1 outside the result

  __device__ Sums(Fragment<kCols>& fragment, const Schedule& schedule, const Tile& tile,
                  int first_row)
      : fragment(fragment), schedule(schedule), tile(tile), first_row(first_row) {
    for (int row = 0; row < kRows; ++row) {
      output_rows[row] = schedule.output_row(tile, first_row + fragment.row(row));
    }
  }

  __device__ float& at(int row, int pair, int side) const { return fragment.at(row, pair, side); }

  // Columns past the end get some other column's values, and are never stored.
  __device__ float2 column_pair(const float* values, int pair) const {
    const int col = min(tile.col + Fragment<kCols>::col(pair), (schedule.outputs - 1) & ~1);
    return *reinterpret_cast<const float2*>(values + col);
  }

  // Applies the scales of quantized operands. In a gated tile, the second half is the `up`
  // projection.
  template <bool kGated = false>
  __device__ void dequantize(const float* row_scales, const float* col_scales) const {
    if (row_scales == nullptr) return;
    constexpr int kPairsPerPart = kGated ? kPairs / 2 : kPairs;
    float by_row[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) by_row[row] = row_scales[max(output_rows[row], 0)];
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const float2 by_col =
          column_pair(col_scales + pair / kPairsPerPart * schedule.outputs, pair % kPairsPerPart);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        at(row, pair, 0) *= by_row[row] * by_col.x;
        at(row, pair, 1) *= by_row[row] * by_col.y;
      }
    }
  }

  template <int kWidth = kCols>
  __device__ void store(const Tensor& out) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int to = output_rows[row];
      store_bf16<kWidth>(fragment, row, out.row<uint16_t>(to) + tile.col,
                         to < 0 ? 0 : schedule.outputs - tile.col);
    }
  }
};

}  // namespace linocut::cuda::gemm
