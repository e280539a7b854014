// A block takes eight columns.
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"

namespace linocut::cuda {
namespace {

__global__ void mean_row_kernel(const op::MeanRow op) {
  __shared__ float partials[8][32];
  follow_previous_kernel();
  Float8 sums = {};
#pragma unroll 4
  for (int row = threadIdx.x; row < op.x.rows; row += blockDim.x) {
    const Float8 values = Float8::from_bf16(op.x.row<uint4>(row)[blockIdx.x]);
    for (int i = 0; i < 8; ++i) sums.at[i] += values.at[i];
  }
  for (int i = 0; i < 8; ++i) sums.at[i] = reduce_block(sums.at[i], Sum(), 0.0F, partials[i]);
  if (threadIdx.x == 0) sums.store(op.out.row<float>(0) + blockIdx.x * 8, 1.0F / op.x.rows);
}

}  // namespace

void run(const Device& device, const op::MeanRow& op) {
  launch(device, mean_row_kernel, {op.x.cols / 8, op.x.rows > 64 ? 1024U : 64U}, op);
}

}  // namespace linocut::cuda
