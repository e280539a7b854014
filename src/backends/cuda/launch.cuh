#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "backends/cuda/device.h"

namespace linocut::cuda {

// The most that a block may have on every card that the kernels are for.
constexpr int kMaxSharedBytes = (kPortable ? 99 : 227) * 1024;

struct LaunchShape {
  int64_t blocks = 1;
  dim3 threads = 256;
  int shared_bytes = 0;
  int cluster = 1;
};

// On Hopper a kernel may start while the one before it drains, so each calls
// follow_previous_kernel() before it touches global memory. For the same reason none reads through
// the non-coherent path, since the compiler is free to move such loads above that call.
template <typename... Parameters, typename... Arguments>
void launch(const Device& device, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (shape.shared_bytes > 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shape.shared_bytes),
          "give a kernel its shared memory");
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  const cudaLaunchConfig_t config{.gridDim = dim3(shape.blocks),
                                  .blockDim = shape.threads,
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = device.stream,
                                  .attrs = attributes,
                                  .numAttrs = kPortable           ? 0U
                                              : shape.cluster > 1 ? 2U
                                                                  : 1U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

__device__ __forceinline__ void follow_previous_kernel() {
#ifndef LINOCUT_PORTABLE
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <typename Storage>
__device__ __forceinline__ Storage& shared_storage() {
  static_assert(sizeof(Storage) <= kMaxSharedBytes);
  extern __shared__ __align__(1024) std::byte memory[];
  return *reinterpret_cast<Storage*>(memory);
}

}  // namespace linocut::cuda
