#include "backends/cuda/gemm/linear_epilogue.cuh"

namespace linocut::cuda::gemm {

void run_in_f32(const Device& device, const Problem& problem, const op::Linear& op) {
  run<F32Shapes>(device, problem, LinearEpilogue<true>{op});
}

}  // namespace linocut::cuda::gemm
