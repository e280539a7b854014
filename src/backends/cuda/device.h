#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace linocut::cuda {

// These sources build two modules: Hopper's, with sm90/, and the portable one, with sm80/.
#ifdef LINOCUT_PORTABLE
constexpr bool kPortable = true;
#else
constexpr bool kPortable = false;
#endif

// A swizzled tile in shared memory has rows of this many bytes, unless it says otherwise.
constexpr int kTileRowBytes = 128;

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
