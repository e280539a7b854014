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

template <int kCount>
__device__ __forceinline__ void apply_gating(op::Gating gating, const float* a, const float* b,
                                             float* to) {
  if (gating == op::Gating::kSilu) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = silu(a[i]) * b[i];
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      to[i] = gated_by(soft_limit(a[i], 25) * soft_limit(b[i], 4), b[i]);
  }
}

struct GatedEpilogue {
  static constexpr bool kGated = true;

  op::GatedLinear op;

  template <int kCols>
  __device__ void finish(const Sums<kCols>& sums) const {
    float* values = sums.fragment.values;
    apply_gating<kCols / 4>(op.gating, values, values + kCols / 4, values);
    sums.template store<kCols / 2>(op.out);
  }
};

// For a first half that had an input of its own, and waits in the result.
struct SecondHalfEpilogue {
  static constexpr bool kGated = false;

  op::GatedLinear op;

  template <int kCols>
  __device__ void finish(const Sums<kCols>& sums) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int from = sums.output_rows[row];
      const int col = sums.tile.col + threadIdx.x % 4 * 8;
      const int limit = from < 0 ? 0 : sums.schedule.outputs - col;
      uint4* results = op.out.row<uint4>(from) + col / 8;
      uint4 a[kCols / 32];
#pragma unroll
      for (int i = 0; i < kCols / 32; ++i) a[i] = 32 * i < limit ? results[4 * i] : uint4{};
#pragma unroll
      for (int i = 0; i < kCols / 32; ++i) {
        Float8 b = Float8::from_bf16(in_a_row<kCols>(sums.fragment, row, 4 * i));
        apply_gating<8>(op.gating, Float8::from_bf16(a[i]).at, b.at, b.at);
        if (32 * i < limit) results[4 * i] = b.to_bf16();
      }
    }
  }
};

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::GatedLinear& op) {
  gemm::Problem problem = gemm::matrix_problem(op.x, op.layer.weight, op.out);
  if (op.only_b)
    return gemm::run<gemm::SecondHalfShapes>(device, problem, gemm::SecondHalfEpilogue{op});
  problem.gated = true;
  gemm::run<gemm::GatedShapes>(device, problem, gemm::GatedEpilogue{op});
}

}  // namespace linocut::cuda
