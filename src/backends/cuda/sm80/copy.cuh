#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "backends/cuda/fragment.cuh"

// How tiles reach shared memory without a copy engine: each thread starts its own copies.
namespace linocut::cuda {

constexpr int kChunkBytes = 16;

// Copies report to nothing. Threads wait for them by batches.
struct Arrival {};

// Where a chunk lies in a tile, such that the same chunk of eight rows never meets in a bank.
template <int kRowBytes>
__device__ __forceinline__ int swizzled(int row, int chunk) {
  constexpr int kChunks = kRowBytes / kChunkBytes;
  return row * kRowBytes + (chunk ^ row / (8 / kChunks) % kChunks) * kChunkBytes;
}

// Reads only the first `bytes`, and fills the rest with zeros.
__device__ __forceinline__ void copy_chunk(const void* from, void* to, int bytes = kChunkBytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   cute::cast_smem_ptr_to_uint(to)),
               "l"(from), "r"(bytes));
}

// By a block of one group.
__device__ __forceinline__ void copy_bytes(const void* from, void* to, int bytes,
                                           Arrival /*unused*/) {
#pragma unroll
  for (int first = 0; first < bytes; first += kGroupThreads * kChunkBytes) {
    const int at = first + threadIdx.x % kGroupThreads * kChunkBytes;
    if (at < bytes)
      copy_chunk(static_cast<const std::byte*>(from) + at, static_cast<std::byte*>(to) + at);
  }
}

__device__ __forceinline__ void commit_copies() { cute::cp_async_fence(); }

// Until the whole block has all but the latest kPending batches, and has read the earlier ones.
template <int kPending>
__device__ __forceinline__ void await_copies() {
  cute::cp_async_wait<kPending>();
  __syncthreads();
}

}  // namespace linocut::cuda
