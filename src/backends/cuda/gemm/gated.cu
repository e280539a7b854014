// Both halves of a gated layer as one product. A tile holds the same columns of both.
#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

// tanh(x / limit) * limit, to 2^-11 of it
__device__ __forceinline__ float soft_limit(float x, float limit) {
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(x * (1 / limit)));
  return limit * tanh;
}

struct GatedEpilogue {
  static constexpr bool kGated = true;

  op::GatedLinear op;

  template <int kCols>
  __device__ void finish(const Sums<kCols>& sums) const {
    sums.template complete<kGated>(op.x, op.layer);
    float* a = sums.fragment.values;
    const float* b = a + kCols / 4;
    if (op.gating == op::Gating::kSilu) {
#pragma unroll
      for (int i = 0; i < kCols / 4; ++i) a[i] = silu(a[i]) * b[i];
    } else {
#pragma unroll
      for (int i = 0; i < kCols / 4; ++i)
        a[i] = gated_by(soft_limit(a[i], 25) * soft_limit(b[i], 4), b[i]);
    }
    sums.template store<kCols / 2>(op.out);
  }
};

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::GatedLinear& op) {
  using gemm::Shape;
  gemm::Problem problem = gemm::matrix_problem(op.x, op.layer.weight, op.out);
  problem.gated = true;
  gemm::run<Shape<192, 128>, Shape<128, 128>, Shape<64, 192>, Shape<64, 64>>(
      device, problem, gemm::GatedEpilogue{op});
}

}  // namespace linocut::cuda
