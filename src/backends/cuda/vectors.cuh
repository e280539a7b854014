#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "core/elements.h"

// Eight elements at a time, which is 16 bytes of BF16, and reductions across threads.
namespace linocut::cuda {

constexpr unsigned kWholeWarp = 0xFFFFFFFF;

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ float2 unpack_bf16(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

// The low byte of each.
__device__ __forceinline__ uint32_t pack_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
}

// Ampere has no instructions for FP8.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
constexpr bool kHasFp8 = false;
#else
constexpr bool kHasFp8 = true;
#endif

__device__ __forceinline__ uint32_t pack_fp8(float a, float b, float c, float d) {
  if constexpr (kHasFp8) {
    uint32_t packed;
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(packed)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return packed;
  } else {
    return pack_bytes(to_fp8(a), to_fp8(b), to_fp8(c), to_fp8(d));
  }
}

// Every E4M3 value is exact in FP16.
__device__ __forceinline__ float2 unpack_fp8(uint16_t pair) {
  if constexpr (kHasFp8) {
    return __half22float2(__nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3));
  } else {
    return {from_fp8(pair), from_fp8(pair >> 8)};
  }
}

// Each signed integer, clamped to a byte from 0 to 255.
__device__ __forceinline__ uint32_t pack_saturated(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  uint32_t packed;
  asm("{ .reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0;"
      "cvt.pack.sat.u8.s32.b32 %0, %2, %1, high; }"
      : "=r"(packed)
      : "r"(a), "r"(b), "r"(c), "r"(d));
  return packed;
}

struct alignas(16) Float8 {
  float at[8];

  __device__ static Float8 load(const float* from) {
    const float4 a = reinterpret_cast<const float4*>(from)[0];
    const float4 b = reinterpret_cast<const float4*>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }

  __device__ static Float8 from_bf16(uint4 packed) {
    const float2 a = unpack_bf16(packed.x), b = unpack_bf16(packed.y);
    const float2 c = unpack_bf16(packed.z), d = unpack_bf16(packed.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
  }

  __device__ void store(float* to, float factor = 1) const {
    for (int i = 0; i < 8; i += 4) {
      *reinterpret_cast<float4*>(to + i) = {at[i] * factor, at[i + 1] * factor, at[i + 2] * factor,
                                            at[i + 3] * factor};
    }
  }

  __device__ uint4 to_bf16(float factor = 1) const {
    const auto pair = [&](int i) { return pack_bf16(at[i] * factor, at[i + 1] * factor); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  __device__ uint2 to_fp8(float factor) const {
    return {pack_fp8(at[0] * factor, at[1] * factor, at[2] * factor, at[3] * factor),
            pack_fp8(at[4] * factor, at[5] * factor, at[6] * factor, at[7] * factor)};
  }

  __device__ uint2 to_int8(float factor) const {
    const auto code = [&](int i) { return linocut::to_int8(at[i] * factor); };
    return {pack_bytes(code(0), code(1), code(2), code(3)),
            pack_bytes(code(4), code(5), code(6), code(7))};
  }
};

// x * sigmoid(gate)
__device__ __forceinline__ float gated_by(float x, float gate) {
  return __fdividef(x, 1 + __expf(-gate));
}

__device__ __forceinline__ float silu(float x) { return gated_by(x, x); }

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// NaN wins, unlike in fmaxf.
struct Max {
  __device__ float operator()(float a, float b) const {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
  }
};

// Across each run of kLanes threads. All of them get the result.
template <int kLanes, typename T, typename Combine>
__device__ __forceinline__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// Across the block, in a fixed order. Each call in a kernel needs its own `partials`.
template <typename T, typename Combine>
__device__ __forceinline__ T reduce_block(T value, Combine combine, T identity, T (&partials)[32]) {
  const unsigned lane = threadIdx.x % 32;
  value = reduce_lanes<32>(value, combine);
  if (lane == 0) partials[threadIdx.x / 32] = value;
  __syncthreads();
  return reduce_lanes<32>(lane < blockDim.x / 32 ? partials[lane] : identity, combine);
}

}  // namespace linocut::cuda
