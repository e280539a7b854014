#pragma once

#include "backends/cuda/fragment.cuh"
#include "backends/cuda/gemm/schedule.h"

namespace linocut::cuda::gemm {

template <typename Epilogue>
concept TakesF32 = Epilogue::kF32;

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

  // The same, or -1 if the row has no input.
  __device__ int product_row(int row) const {
    return output_rows[row] < schedule.product_rows ? output_rows[row] : -1;
  }

  __device__ float& at(int row, int pair, int side) const { return fragment.at(row, pair, side); }

  // Columns past the end get some other column's values, and are never stored.
  __device__ float2 column_pair(const float* values, int pair) const {
    const int col = min(tile.col + Fragment<kCols>::col(pair), (schedule.outputs - 1) & ~1);
    return *reinterpret_cast<const float2*>(values + col);
  }

  // Calls visit(sum, row, its column's value). In a gated tile, the second half of the sums belongs
  // to the second half of the values.
  template <bool kGated = false, typename Visit>
  __device__ void with_columns(const float* values, Visit visit) const {
    constexpr int kPairsPerPart = kGated ? kPairs / 2 : kPairs;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const float2 by_col =
          column_pair(values + pair / kPairsPerPart * schedule.outputs, pair % kPairsPerPart);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        visit(at(row, pair, 0), row, by_col.x);
        visit(at(row, pair, 1), row, by_col.y);
      }
    }
  }

  // layer(x) is the product of codes, scaled, plus any low-rank terms, plus the bias.
  template <bool kGated>
  __device__ void scale(const Tensor& x, const Affine& layer) const {
    if (x.scales == nullptr) return;
    float by_row[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) by_row[row] = x.scales[max(product_row(row), 0)];
    with_columns<kGated>(layer.weight.scales,
                         [&](float& sum, int row, float scale) { sum *= by_row[row] * scale; });
  }

  // Rows that have no input stay zero.
  template <bool kGated>
  __device__ void add_bias(const Affine& layer) const {
    if (layer.bias.empty()) return;
    const float real[kRows] = {product_row(0) < 0 ? 0.0F : 1, product_row(1) < 0 ? 0.0F : 1};
    with_columns<kGated>(layer.bias.row<float>(0),
                         [&](float& sum, int row, float bias) { sum += real[row] * bias; });
  }

  template <int kWidth = kCols, typename Write = Overwrite>
  __device__ void store(const Tensor& out) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int to = output_rows[row];
      store_bf16<kWidth, Write>(fragment, row, out.row<uint16_t>(to) + tile.col,
                                to < 0 ? 0 : schedule.outputs - tile.col);
    }
  }
};

}  // namespace linocut::cuda::gemm
