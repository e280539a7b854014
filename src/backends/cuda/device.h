#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace linocut::cuda {

// Throws if a CUDA call failed while trying to do `action`.
void check(cudaError_t status, const char* action);

// Where kernels run.
struct Device {
  static constexpr int64_t kWorkspaceBytes = 9 << 20;

  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  void* workspace = nullptr;  // scratch that lasts for one operation
};

}  // namespace linocut::cuda
