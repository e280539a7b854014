#pragma once

#include "backends/cuda/gemm/kernel.cuh"
#include "ops/elementwise.h"

// Linear layers and convolutions: scales, bias, activation, gate and residual.
namespace linocut::cuda::gemm {

// Starts a BF16 tile on its way to the L2 cache, a whole product before it is needed.
__device__ __forceinline__ void prefetch_result(const Tensor& out, const Schedule& schedule,
                                                const Tile& tile) {
  const int end = min(tile.col + schedule.tile_outputs, schedule.outputs);
  for (int row = threadIdx.x % 128; row < schedule.patch.cells(); row += 128) {
    const int from = schedule.output_row(tile, row);
    for (int col = tile.col; from >= 0 && col < end; col += 64) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(out.row<uint16_t>(from) + col));
    }
  }
}

template <bool kInputIsF32>
struct LinearEpilogue {
  static constexpr bool kGated = false;
  static constexpr bool kF32 = kInputIsF32;

  op::Linear op;

  __device__ void prefetch(const Schedule& schedule, const Tile& tile) const {
    if (!kF32 && op.accumulate) prefetch_result(op.out, schedule, tile);
  }

  template <typename Sums>
  __device__ void store_f32(const Sums& sums) const {
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      const int to = sums.output_rows[row];
      const int first = sums.tile.col + threadIdx.x % 4 * 2;
      const int limit = to < 0 ? 0 : sums.schedule.outputs - first;
      auto* pairs = reinterpret_cast<float2*>(op.out.row<float>(to) + first);
#pragma unroll
      for (int pair = 0; pair < Sums::kPairs; ++pair) {
        if (pair * 8 >= limit) continue;
        const float2 values{sums.at(row, pair, 0), sums.at(row, pair, 1)};
        if (kF32 && op.accumulate) {
          AddTo()(&pairs[pair * 4], values);
        } else {
          pairs[pair * 4] = values;
        }
      }
    }
  }

  template <int kCols>
  __device__ void finish(const Sums<kCols>& sums) const {
    if (op.gelu) {
#pragma unroll
      for (float& sum : sums.fragment.values) sum = gated_by(sum, op::gelu_argument(sum));
    }
    if (!op.gate.empty()) {
      sums.with_columns(op.gate.row<float>(0), [](float& sum, int, float gate) { sum *= gate; });
    }
    if (op.out.type == DType::kF32) {
      store_f32(sums);
    } else if (op.accumulate) {
      sums.template store<kCols, AddTo>(op.out);
    } else {
      sums.store(op.out);
    }
  }
};

void run_in_f32(const Device& device, const Problem& problem, const op::Linear& op);

}  // namespace linocut::cuda::gemm
