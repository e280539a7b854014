#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED  // attention takes 80 keys at a time
#include <cute/arch/mma_sm90.hpp>
#include <cute/arch/util.hpp>
#include <cute/layout.hpp>
#include <utility>

#include "backends/cuda/fragment.cuh"
#include "backends/cuda/sm90/tensor_map.h"

// Warpgroup matrix instructions.
namespace linocut::cuda {

namespace gmma = cute::SM90::GMMA;

// Brackets a batch of products, which run while the threads go on.
__device__ __forceinline__ void begin_products() { cute::warpgroup_arrive(); }
__device__ __forceinline__ void commit_products() { cute::warpgroup_commit_batch(); }

// A tile in shared memory, as an operand.
class Operand {
 public:
  // Swizzled. `transposed_stride` is the distance between runs of 64 columns, where the depth runs
  // down the tile's rows instead of along them.
  __device__ explicit Operand(const void* tile, int transposed_stride = 16)
      : Operand(tile, gmma::LayoutType::B128, transposed_stride, 8 * kTileRowBytes) {}

  // Swizzled, with rows of 64 bytes.
  static __device__ Operand narrow(const void* tile) {
    return {tile, gmma::LayoutType::B64, 16, 8 * 64};
  }

  // Made of pieces of 8 rows by 16 bytes, which lie these distances apart.
  static __device__ Operand unswizzled(const void* tile, int along_depth, int along_rows) {
    return {tile, gmma::LayoutType::INTERLEAVE, along_depth, along_rows};
  }

  __device__ uint64_t at(int byte_offset) const {
    return uint64_t{high_} << 32 | (low_ + byte_offset / 16);
  }

 private:
  __device__ Operand(const void* tile, gmma::LayoutType layout, int leading_bytes,
                     int stride_bytes) {
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.layout_type_ = static_cast<uint8_t>(layout);
    descriptor.bitfield.leading_byte_offset_ = leading_bytes / 16;
    descriptor.bitfield.stride_byte_offset_ = stride_bytes / 16;
    low_ = descriptor.reg32_[0] + (cute::cast_smem_ptr_to_uint(tile) & 0x3FFFF) / 16;
    high_ = descriptor.reg32_[1];
  }

  uint32_t low_, high_;
};

template <typename Instruction, size_t... kIndices, typename... Inputs>
__device__ __forceinline__ void issue(std::index_sequence<kIndices...>, auto* sums, bool accumulate,
                                      Inputs... inputs) {
  Instruction::fma(inputs..., sums[kIndices]..., gmma::ScaleOut(accumulate));
}

// sums (+)= a b^T, both from shared memory
template <typename Element, int kCols>
__device__ __forceinline__ void mma(Fragment<kCols, SumOf<Element>>& sums, uint64_t a, uint64_t b,
                                    bool accumulate = true) {
  using Shape = cute::Shape<cute::_64, cute::Int<kCols>, cute::_32>;
  using Sum = std::conditional_t<std::is_integral_v<Element>, int32_t, float>;
  using Instruction = decltype(gmma::ss_op_selector<Element, Element, Sum, Shape>());
  issue<Instruction>(std::make_index_sequence<kCols / 2>(), sums.values, accumulate, a, b);
}

// sums (+)= a b, with `a` in four registers. With kTransposed, so is the operand `b`.
template <typename Element, bool kTransposed, int kCols>
__device__ __forceinline__ void mma_from_registers(Fragment<kCols>& sums, const uint32_t* a,
                                                   uint64_t b, bool accumulate = true) {
  using Shape = cute::Shape<cute::_64, cute::Int<kCols>, cute::_32>;
  constexpr auto kMajor = kTransposed ? gmma::Major::MN : gmma::Major::K;
  using Instruction =
      decltype(gmma::rs_op_selector<Element, Element, float, Shape, gmma::Major::K, kMajor>());
  issue<Instruction>(std::make_index_sequence<kCols / 2>(), sums.values, accumulate, a[0], a[1],
                     a[2], a[3], b);
}

}  // namespace linocut::cuda
