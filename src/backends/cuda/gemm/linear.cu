// Linear layers and convolutions: scales, bias and residual.
#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

struct LinearEpilogue {
  static constexpr bool kGated = false;

  op::Linear op;

  // Starts the residual on its way to the L2 cache, a whole product before it is needed.
  __device__ void prefetch(const Schedule& schedule, const Tile& tile) const {
    if (op.residual.empty()) return;
    const int end = min(tile.col + schedule.tile_outputs, schedule.outputs);
    for (int row = threadIdx.x % kGroupThreads; row < schedule.patch.cells();
         row += kGroupThreads) {
      const int from = schedule.output_row(tile, row);
      for (int col = tile.col; from >= 0 && col < end; col += 64) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(op.residual.row<uint16_t>(from) + col));
      }
    }
  }

  template <typename Sums>
  __device__ void add_bias(const Sums& sums) const {
#pragma unroll
    for (int pair = 0; pair < Sums::kPairs; ++pair) {
      const float2 bias = sums.column_pair(op.layer.bias.row<float>(0), pair);
#pragma unroll
      for (int row = 0; row < Sums::kRows; ++row) {
        sums.at(row, pair, 0) += bias.x;
        sums.at(row, pair, 1) += bias.y;
      }
    }
  }

  template <typename Sums>
  __device__ void add_residual(const Sums& sums) const {
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      const int from = sums.output_rows[row];
#pragma unroll
      for (int first = 0; first < Sums::kPairs; first += 4) {
        const int col = sums.tile.col + (first + threadIdx.x % 4) * 8;
        const bool inside = from >= 0 && col < sums.schedule.outputs;
        const uint4 packed = inside ? op.residual.row<uint4>(from)[col / 8] : uint4{};
        const Float8 values = Float8::from_bf16(transpose_quad(packed));
#pragma unroll
        for (int i = 0; i < 8; ++i) sums.at(row, first + i / 2, i % 2) += values.at[i];
      }
    }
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
        if (pair * 8 < limit) pairs[pair * 4] = {sums.at(row, pair, 0), sums.at(row, pair, 1)};
      }
    }
  }

  template <int kCols>
  __device__ void finish(const Sums<kCols>& sums) const {
    sums.dequantize(op.x.scales, op.layer.weight.scales);
    if (!op.layer.bias.empty()) add_bias(sums);
    if (!op.residual.empty()) add_residual(sums);
    if (op.out.type == DType::kF32) {
      store_f32(sums);
    } else {
      sums.store(op.out);
    }
  }
};

void run_linear(const Device& device, const Problem& problem, const op::Linear& op) {
  run<Shape<192, 128>, Shape<192, 96>, Shape<128, 128>, Shape<64, 128>, Shape<192, 32>,
      Shape<64, 32>>(device, problem, LinearEpilogue{op});
}

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::Linear& op) {
  gemm::run_linear(device, gemm::matrix_problem(op.x, op.layer.weight, op.out), op);
}

void run(const Device& device, const op::Convolution& op) {
  const gemm::Problem problem{op.x,    op.layer.weight,    static_cast<int>(op.out.cols),
                              op.grid, op.taps_per_side(), op.phases_per_side()};
  gemm::run_linear(device, problem, {op.x, op.layer, op.out, op.residual});
}

}  // namespace linocut::cuda
