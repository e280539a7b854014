#include "backends/cuda/gemm/linear_epilogue.cuh"

namespace linocut::cuda::gemm {

void run_in_f32(const Device& device, const Problem& problem, const op::Linear& op) {
  run<Shape<128, 128>, Shape<192, 96>, Shape<192, 32>>(device, problem, LinearEpilogue<true>{op});
}

}  // namespace linocut::cuda::gemm
