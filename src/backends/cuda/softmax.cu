// A block takes one row. Its second read comes from the cache.
#include <cfloat>

#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"

namespace linocut::cuda {
namespace {

constexpr int kThreads = 512;

__device__ __forceinline__ Float8 load_scaled(const op::Softmax& op, int first) {
  Float8 values = Float8::load(op.scores.row<float>(blockIdx.x) + first);
  for (int i = 0; i < 8; ++i) {
    values.at[i] = first + i < op.scores.cols ? values.at[i] * op.scale : -INFINITY;
  }
  return values;
}

__global__ __launch_bounds__(kThreads) void softmax_kernel(const __grid_constant__ op::Softmax op) {
  __shared__ float partials[2][32];
  follow_previous_kernel();
  float largest = -FLT_MAX;
  float total = 0;
  for (int first = threadIdx.x * 8; first < op.scores.cols; first += kThreads * 8) {
    const Float8 values = load_scaled(op, first);
    const float before = largest;
    for (const float value : values.at) largest = fmaxf(largest, value);
    total *= __expf(before - largest);
    for (const float value : values.at) total += __expf(value - largest);
  }
  const float row_largest = reduce_block(largest, Max(), -FLT_MAX, partials[0]);
  total = reduce_block(total * __expf(largest - row_largest), Sum(), 0.0F, partials[1]);

  for (int first = threadIdx.x * 8; first < op.scores.cols; first += kThreads * 8) {
    Float8 values = load_scaled(op, first);
    for (float& value : values.at) value = __expf(value - row_largest);
    if (op.out.type == DType::kF32) {
      values.store(op.out.row<float>(blockIdx.x) + first, 1 / total);
    } else {
      op.out.row<uint4>(blockIdx.x)[first / 8] = values.to_bf16(1 / total);
    }
  }
}

}  // namespace

void run(const Device& device, const op::Softmax& op) {
  launch(device, softmax_kernel, {op.scores.rows, kThreads}, op);
}

}  // namespace linocut::cuda
