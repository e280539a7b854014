#include "backends/cuda/device.h"

#include "core/fail.h"

namespace linocut::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not report it again
  const std::string message =
      fmt::format("CUDA could not {}: {}. {}", action, cudaGetErrorString(status),
                  status == cudaErrorMemoryAllocation
                      ? "Close other programs, choose a smaller size, or use a quantized model."
                      : "Check the card and its driver with nvidia-smi, or use --device cpu.");
  // An error that has ruined the context comes back from every later call.
  if (cudaDeviceSynchronize() != cudaSuccess) throw DeviceLost(message);
  throw Error(message);
}

}  // namespace linocut::cuda
