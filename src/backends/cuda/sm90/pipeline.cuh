#pragma once

#include <cuda.h>
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/fragment.cuh"
#include "backends/cuda/launch.cuh"

// How tiles reach the tensor cores: one thread has the copy engine fill a ring of slots in shared
// memory, and warpgroups consume them. Two blocks may form a pair that shares what it loads.
namespace linocut::cuda {

// What a copy reports to.
using Arrival = uint64_t*;

// The shuffle tells the compiler that the value is the same across the warp.
__device__ __forceinline__ int warpgroup_index() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0);
}

// The barriers of a ring. Both sides count the slots that they have passed, without wrapping.
template <int kSlots>
class Ring {
 public:
  static __device__ uint32_t slot(uint32_t position) { return position % kSlots; }

  // `readers` counts the warps that release() each slot, in both blocks of a pair, or the threads
  // that release_all().
  __device__ void init(int readers) {
    for (int i = 0; i < kSlots; ++i) {
      Barrier::init(&full_[i], 1);
      Barrier::init(&empty_[i], readers);
    }
  }

  // Waits until the slot is free, and returns the barrier on which its copies complete.
  __device__ uint64_t* acquire(uint32_t position, int bytes) {
    wait_free(position);
    Barrier::arrive_and_expect_tx(&full_[slot(position)], bytes);
    return &full_[slot(position)];
  }

  // A block must outlive its partner's last release, which lands in its shared memory.
  __device__ void drain(uint32_t position) {
    for (int i = 0; i < kSlots; ++i) wait_free(position + i);
  }

  __device__ void wait(uint32_t position) {
    Barrier::wait(&full_[slot(position)], position / kSlots % 2);
  }

  // For a slot that threads read themselves, and not only through the tensor cores.
  __device__ void release_all(uint32_t position) { Barrier::arrive(&empty_[slot(position)]); }

  __device__ void release(uint32_t position, bool paired = false) {
    const uint32_t lane = threadIdx.x % 32;
    __syncwarp();  // one lane speaks for the reads of all
    if (paired) {
      Barrier::arrive(&empty_[slot(position)], lane, lane < 2);
    } else if (lane == 0) {
      Barrier::arrive(&empty_[slot(position)]);
    }
  }

 private:
  using Barrier = cutlass::arch::ClusterTransactionBarrier;

  __device__ void wait_free(uint32_t position) {
    Barrier::wait(&empty_[slot(position)], (position / kSlots + 1) % 2);
  }

  uint64_t full_[kSlots];
  uint64_t empty_[kSlots];
};

// Makes freshly initialized rings visible to every thread that will use them.
__device__ __forceinline__ void publish_rings(bool paired) {
  cutlass::arch::fence_barrier_init();
  if (paired) {
    cute::cluster_sync();
  } else {
    __syncthreads();
  }
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&map));
}

__device__ __forceinline__ void copy_bytes(const void* from, void* to, int bytes,
                                           uint64_t* barrier) {
  cute::SM90_BULK_COPY_G2S::copy(from, barrier, to, bytes);
}

// With `to_both`, the box lands at the same place in both blocks of the pair.
__device__ __forceinline__ void copy_box(const CUtensorMap& map, int3 at, void* to,
                                         uint64_t* barrier, bool to_both = false) {
  constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
  if (to_both) {
    cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&map, barrier, 0b11, kHint, to, at.x, at.y, at.z);
  } else {
    cute::SM90_TMA_LOAD_3D::copy(&map, barrier, kHint, to, at.x, at.y, at.z);
  }
}

}  // namespace linocut::cuda
