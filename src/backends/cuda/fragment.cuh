#pragma once

#include <cutlass/numeric_types.h>

#include "backends/cuda/device.h"
#include "backends/cuda/vectors.cuh"

// The registers that tensor cores fill, which are laid out alike on every card.
namespace linocut::cuda {

using Bf16 = cutlass::bfloat16_t;
using Tf32 = cutlass::tfloat32_t;
using Fp8 = cutlass::float_e4m3_t;

// What a product's sums are kept in. CuTe takes signed integers as plain registers.
template <typename Element>
using SumOf = std::conditional_t<std::is_integral_v<Element>, uint32_t, float>;

constexpr int kGroupThreads = 128;
constexpr int kMmaRows = 64;
constexpr int kMmaDepthBytes = 32;

// Keeps the compiler from moving work on it across one of Hopper's asynchronous products.
template <typename Value>
__device__ __forceinline__ void fence_register(Value& value) {
  if constexpr (kPortable) {
    return;
  } else if constexpr (std::is_integral_v<Value>) {
    asm volatile("" : "+r"(value)::"memory");
  } else {
    asm volatile("" : "+f"(value)::"memory");
  }
}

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

  __device__ void fence() {
#pragma unroll
    for (Value& value : values) fence_register(value);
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

// Turns each thread's four pairs, eight columns apart, into eight columns in a row.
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

// In BF16, this thread's eight of the 32 columns from the pair `first` on. Those past kWidth
// repeat.
template <int kWidth, int kCols>
__device__ __forceinline__ uint4 in_a_row(Fragment<kCols>& fragment, int half, int first) {
  const auto pair = [&](int i) {
    const int at = min(first + i, kWidth / 8 - 1);
    return pack_bf16(fragment.at(half, at, 0), fragment.at(half, at, 1));
  };
  return transpose_quad({pair(0), pair(1), pair(2), pair(3)});
}

struct Overwrite {
  __device__ void operator()(uint4* to, uint4 values) const { *to = values; }
};

// Each element gets only this one term. Hopper's L2 cache adds, so no thread waits for what was
// there.
struct AddTo {
  __device__ void operator()(uint4* to, uint4 values) const {
    if constexpr (kPortable) {
      Float8 sums = Float8::from_bf16(*to);
      for (int i = 0; i < 8; ++i) sums.at[i] += Float8::from_bf16(values).at[i];
      *to = sums.to_bf16();
    } else {
      asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(to),
                   "r"(values.x), "r"(values.y), "r"(values.z), "r"(values.w));
    }
  }

  __device__ void operator()(float2* to, float2 values) const {
#ifdef LINOCUT_PORTABLE
    *to = {to->x + values.x, to->y + values.y};
#else
    atomicAdd(to, values);
#endif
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
    const uint4 packed = in_a_row<kWidth>(fragment, half, first);
    const int col = (first + threadIdx.x % 4) * 8;
    if (col < limit) Write()(reinterpret_cast<uint4*>(to + col), packed);
  }
}

}  // namespace linocut::cuda
