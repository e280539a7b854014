// The gate and up projections as one product. A tile holds the same columns of both.
#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

struct GatedEpilogue {
  static constexpr bool kGated = true;

  op::GatedLinear op;

  template <int kCols>
  __device__ void finish(const Sums<kCols>& sums) const {
    sums.template dequantize<kGated>(op.x.scales, op.weight.scales);
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      float* values = sums.fragment.values;
      values[i] = silu(values[i]) * values[i + kCols / 4];
    }
    sums.template store<kCols / 2>(op.out);
  }
};

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::GatedLinear& op) {
  using gemm::Shape;
  gemm::Problem problem = gemm::matrix_problem(op.x, op.weight, op.out);
  problem.gated = true;
  gemm::run<Shape<192, 128>, Shape<128, 128>, Shape<64, 192>, Shape<64, 64>>(
      device, problem, gemm::GatedEpilogue{op});
}

}  // namespace linocut::cuda
