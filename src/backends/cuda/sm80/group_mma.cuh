#pragma once

#include "backends/cuda/sm80/mma.cuh"

// The products of sm90/mma.cuh, made of each warp's own. They are done when they return.
namespace linocut::cuda {

__device__ __forceinline__ void begin_products() {}
__device__ __forceinline__ void commit_products() {}

class Operand {
 public:
  __device__ explicit Operand(const void* tile, int transposed_stride = 0)
      : tile_(static_cast<const std::byte*>(tile)), along_rows_(transposed_stride) {}

  static __device__ Operand unswizzled(const void* tile, int along_depth, int along_rows) {
    Operand operand(tile, along_rows);
    operand.along_depth_ = along_depth;
    return operand;
  }

  __device__ Operand at(int byte_offset) const {
    Operand moved = *this;
    const int within_row = along_depth_ == 0 ? byte_offset % kTileRowBytes : 0;
    moved.tile_ += byte_offset - within_row;
    moved.chunk_ = within_row / kChunkBytes;
    return moved;
  }

  // The 16 rows from `first` on.
  __device__ uint4 load(int first, Lane lane) const {
    return load_pieces(along_depth_ == 0
                           ? tile_ + first * kTileRowBytes +
                                 swizzled<kTileRowBytes>(lane.row, chunk_ + lane.chunk)
                           : tile_ + (first / 8 + lane.row / 8) * along_rows_ +
                                 lane.chunk * along_depth_ + lane.row % 8 * kChunkBytes);
  }

  // The 16 columns from `first` on.
  __device__ uint4 load_transposed(int first) const {
    const Lane lane = Lane::left();
    return load_pieces<true>(tile_ + first / 64 * along_rows_ +
                             swizzled<kTileRowBytes>(lane.row % 16, first % 64 / 8 + lane.chunk));
  }

 private:
  const std::byte* tile_;
  int along_rows_;
  int along_depth_ = 0;  // if it is swizzled
  int chunk_ = 0;
};

// In FP8, `a` holds attention's weights, and kSumUnit cancels when a row is divided by their total.
template <typename Element, bool kTransposed, int kCols>
__device__ __forceinline__ void mma_from_registers(Fragment<kCols, SumOf<Element>>& sums,
                                                   const uint32_t* a, const Operand& b,
                                                   bool accumulate = true) {
  const auto multiply = [&](SumOf<Element>* four, uint2 right) {
    const uint4 left{a[0], a[1], a[2], a[3]};
    if constexpr (std::is_same_v<Element, Fp8> && kHasFp8) {
      // Ada's FP8 tensor cores cut each term to a few bits of the running sum.
      float product[4] = {};
      warp_mma<Fp8>(product, left, right);
      for (int i = 0; i < 4; ++i) four[i] += product[i];
    } else {
      warp_mma<Element, /*kPositive=*/true>(four, left, right);
    }
  };
  if (!accumulate) sums = {};
#pragma unroll
  for (int first = 0; first < kCols; first += 16) {
    const bool whole = first + 8 < kCols;
    Lane lane = Lane::right();
    if (!whole) lane.row %= 8;
    const uint4 pieces = kTransposed ? b.load_transposed(first) : b.load(first, lane);
    multiply(&sums.values[first / 2], {pieces.x, pieces.y});
    if (whole) multiply(&sums.values[first / 2 + 4], {pieces.z, pieces.w});
  }
}

template <typename Element, int kCols>
__device__ __forceinline__ void mma(Fragment<kCols, SumOf<Element>>& sums, const Operand& a,
                                    const Operand& b, bool accumulate = true) {
  const auto [x, y, z, w] = a.load(0, Lane::left());
  const uint32_t left[] = {x, y, z, w};
  mma_from_registers<Element, /*kTransposed=*/false>(sums, left, b, accumulate);
}

}  // namespace linocut::cuda
