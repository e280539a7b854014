#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <cute/arch/mma_sm89.hpp>

#include "backends/cuda/sm80/copy.cuh"

// One warp's matrix instructions: 16 rows by 8 columns, over kMmaDepthBytes of any element.
namespace linocut::cuda {

// Four pieces of 8 rows by 16 bytes, of which each thread names one row.
template <bool kTransposed = false>
__device__ __forceinline__ uint4 load_pieces(const std::byte* row) {
  using Instruction =
      std::conditional_t<kTransposed, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
  uint4 pieces;
  Instruction::copy(*reinterpret_cast<const cute::uint128_t*>(row), pieces.x, pieces.y, pieces.z,
                    pieces.w);
  return pieces;
}

// The row and chunk that this thread names to load 16 rows: the warp's own of a fragment on the
// left of a product, or two runs of eight on the right.
struct Lane {
  int row, chunk;

  static __device__ Lane left() {
    return {static_cast<int>(threadIdx.x % kGroupThreads / 32 * 16 + threadIdx.x % 16),
            static_cast<int>(threadIdx.x % 32 / 16)};
  }
  static __device__ Lane right() {
    return {static_cast<int>(threadIdx.x % 32 / 16 * 8 + threadIdx.x % 8),
            static_cast<int>(threadIdx.x % 16 / 8)};
  }
};

template <typename Instruction>
__device__ __forceinline__ void issue(auto* sums, uint4 a, uint2 b) {
  Instruction::fma(sums[0], sums[1], sums[2], sums[3], a.x, a.y, a.z, a.w, b.x, b.y, sums[0],
                   sums[1], sums[2], sums[3]);
}

// Without FP8 tensor cores, a code's bits are moved into FP16, where they mean 2^-8 of its value.
// Only NaN is lost that way. Loading refuses it in a weight, and an input's lives on in its scale.
template <typename Element>
constexpr float kSumUnit = std::is_same_v<Element, Fp8> && !kHasFp8 ? 0x1p16F : 1;

// Two of the codes. The sign also lands in the exponent's highest bit, which must be cleared.
__device__ __forceinline__ uint32_t as_halves(uint32_t codes, uint32_t selector, bool clear) {
  uint32_t extended;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(codes), "r"(selector));
  return extended << 7 & (clear ? 0xBF80BF80 : 0xFF80FF80);
}

// sums += a b^T, in units of kSumUnit. If `a` is positive, its code 0xFF stays NaN on any card.
template <typename Element, bool kPositive = false>
__device__ __forceinline__ void warp_mma(SumOf<Element>* sums, uint4 a, uint2 b) {
  if constexpr (std::is_same_v<Element, Bf16>) {
    issue<cute::SM80_16x8x16_F32BF16BF16F32_TN>(sums, a, b);
  } else if constexpr (std::is_same_v<Element, int8_t>) {
    issue<cute::SM80_16x8x32_S32S8S8S32_TN>(sums, a, b);
  } else if constexpr (std::is_same_v<Element, Tf32>) {
    const auto round = [](uint32_t bits) {  // which the tensor cores would truncate
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
      return bits;
    };
    issue<cute::SM80_16x8x8_F32TF32TF32F32_TN>(
        sums, {round(a.x), round(a.y), round(a.z), round(a.w)}, {round(b.x), round(b.y)});
  } else if constexpr (kHasFp8) {
    issue<cute::SM89_16x8x32_F32E4M3E4M3F32_TN>(sums, a, b);
  } else {
#pragma unroll
    for (const uint32_t selector : {0x9180, 0xB3A2}) {
      const auto left = [&](uint32_t codes) { return as_halves(codes, selector, !kPositive); };
      const auto right = [&](uint32_t codes) { return as_halves(codes, selector, true); };
      issue<cute::SM80_16x8x16_F32F16F16F32_TN>(sums, {left(a.x), left(a.y), left(a.z), left(a.w)},
                                                {right(b.x), right(b.y)});
    }
  }
}

}  // namespace linocut::cuda
