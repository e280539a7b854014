#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED  // attention takes 80 keys at a time
#include <cutlass/numeric_types.h>

#include <cute/arch/mma_sm80.hpp>
#include <cute/arch/mma_sm90.hpp>
#include <cute/arch/util.hpp>
#include <cute/layout.hpp>
#include <utility>

#include "backends/cuda/sm90/tensor_map.h"
#include "backends/cuda/vectors.cuh"

// Warpgroup matrix instructions, and the registers that they fill.
namespace linocut::cuda {

namespace gmma = cute::SM90::GMMA;

using Bf16 = cutlass::bfloat16_t;
using Tf32 = cutlass::tfloat32_t;
using Fp8 = cutlass::float_e4m3_t;

// What a product's sums are kept in. CuTe takes signed integers as plain registers.
template <typename Element>
using SumOf = std::conditional_t<std::is_integral_v<Element>, uint32_t, float>;

constexpr int kMmaRows = 64;
constexpr int kMmaDepthBytes = 32;

// One thread's share of 64 rows by kCols columns: two rows, eight apart, and in each a pair of
// neighbouring columns out of every eight. Four neighbouring threads, a quad, hold whole rows.
template <int kCols, typename Value = float>
struct Fragment {
  static constexpr int kPairs = kCols / 8;

  Value values[kCols / 2];

  static __device__ int row(int half) {
    return threadIdx.x % 128 / 32 * 16 + half * 8 + threadIdx.x % 32 / 4;
  }
  static __device__ int col(int pair) { return pair * 8 + threadIdx.x % 4 * 2; }

  __device__ Value& at(int half, int pair, int side) { return values[pair * 4 + half * 2 + side]; }

  // Keeps the compiler from moving work on these registers across an asynchronous product.
  __device__ void fence() {
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) cute::warpgroup_fence_operand(values[i]);
  }

  __device__ Fragment<kCols> as_floats() const {
    Fragment<kCols> floats;
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) {
      floats.values[i] =
          std::is_integral_v<Value> ? static_cast<float>(static_cast<int>(values[i])) : values[i];
    }
    return floats;
  }
};

// A tile in shared memory, as an operand.
class Operand {
 public:
  // Swizzled. `transposed_stride` is the distance between runs of 64 columns, where the depth runs
  // down the tile's rows instead of along them.
  __device__ explicit Operand(const void* tile, int transposed_stride = 16)
      : Operand(tile, gmma::LayoutType::B128, transposed_stride, 8 * kTileRowBytes) {}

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

// sums (+)= a b, with `a` in four registers. With Major::MN, `b` is a transposed operand.
template <typename Element, gmma::Major kMajor, int kCols>
__device__ __forceinline__ void mma_from_registers(Fragment<kCols>& sums, const uint32_t* a,
                                                   uint64_t b, bool accumulate = true) {
  using Shape = cute::Shape<cute::_64, cute::Int<kCols>, cute::_32>;
  using Instruction =
      decltype(gmma::rs_op_selector<Element, Element, float, Shape, gmma::Major::K, kMajor>());
  issue<Instruction>(std::make_index_sequence<kCols / 2>(), sums.values, accumulate, a[0], a[1],
                     a[2], a[3], b);
}

// One warp's sums in eight columns += a b^T, over a depth of 32 in BF16. Each thread holds eight
// neighbours along the depth, for its two rows and for one column.
__device__ __forceinline__ void warp_mma(float* sums, uint4 upper, uint4 lower, uint4 b) {
  using Instruction = cute::SM80_16x8x16_F32BF16BF16F32_TN;
  Instruction::fma(sums[0], sums[1], sums[2], sums[3], upper.x, lower.x, upper.y, lower.y, b.x, b.y,
                   sums[0], sums[1], sums[2], sums[3]);
  Instruction::fma(sums[0], sums[1], sums[2], sums[3], upper.z, lower.z, upper.w, lower.w, b.z, b.w,
                   sums[0], sums[1], sums[2], sums[3]);
}

// Turns each thread's four pairs, eight columns apart, into eight columns in a row, and back.
__device__ __forceinline__ uint4 transpose_quad(uint4 pairs) {
  const auto swap = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = (threadIdx.x & distance) != 0;
    const uint32_t received = __shfl_xor_sync(kWholeWarp, upper ? low : high, distance);
    low = upper ? received : low;
    high = upper ? high : received;
  };
  swap(pairs.x, pairs.y, 1);
  swap(pairs.z, pairs.w, 1);
  swap(pairs.x, pairs.z, 2);
  swap(pairs.y, pairs.w, 2);
  return pairs;
}

struct Overwrite {
  __device__ void operator()(uint4* to, uint4 values) const { *to = values; }
};

// The L2 cache adds, so no thread waits for what was there. Each element gets only this one term.
struct AddTo {
  __device__ void operator()(uint4* to, uint4 values) const {
    asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(values.x),
                 "r"(values.y), "r"(values.z), "r"(values.w));
  }
};

// Writes the first kWidth columns of one of a fragment's rows as BF16, 16 bytes to a thread, and
// stops at the first multiple of eight that reaches `limit`.
template <int kWidth, typename Write = Overwrite, int kCols>
__device__ __forceinline__ void store_bf16(Fragment<kCols>& fragment, int half, uint16_t* to,
                                           int limit) {
  if constexpr (kWidth % 32 != 0) limit = min(limit, kWidth);  // a quad stores 32 at a time
#pragma unroll
  for (int first = 0; first < kWidth / 8; first += 4) {
    const auto pair = [&](int i) {
      const int at = min(first + i, kWidth / 8 - 1);
      return pack_bf16(fragment.at(half, at, 0), fragment.at(half, at, 1));
    };
    const uint4 packed = transpose_quad({pair(0), pair(1), pair(2), pair(3)});
    const int col = (first + threadIdx.x % 4) * 8;
    if (col < limit) Write()(reinterpret_cast<uint4*>(to + col), packed);
  }
}

}  // namespace linocut::cuda
