// Queries, keys and values as one product. A tile is one head wide, so its epilogue can normalize
// and rotate it.
#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

constexpr int kHeadDim = 128;

__device__ __forceinline__ void turn(float& a, float& b, float cosine, float sine) {
  const float turned = a * cosine - b * sine;
  b = a * sine + b * cosine;
  a = turned;
}

template <op::Pairing kPairing>
struct QkvEpilogue {
  static constexpr bool kGated = false;

  op::QkvLinear op;

  template <typename Sums>
  __device__ void normalize(const Sums& sums, const float* gains) const {
    float inverse_rms[Sums::kRows];
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 2 * Sums::kPairs; ++i) {
        squares += sums.at(row, i / 2, i % 2) * sums.at(row, i / 2, i % 2);
      }
      inverse_rms[row] = rsqrtf(reduce_lanes<4>(squares, Sum()) / kHeadDim + op.rotation.eps);
    }
#pragma unroll
    for (int pair = 0; pair < Sums::kPairs; ++pair) {
      const float2 gain = *reinterpret_cast<const float2*>(gains + Fragment<kHeadDim>::col(pair));
#pragma unroll
      for (int row = 0; row < Sums::kRows; ++row) {
        sums.at(row, pair, 0) *= inverse_rms[row] * gain.x;
        sums.at(row, pair, 1) *= inverse_rms[row] * gain.y;
      }
    }
  }

  // Under either pairing, a thread holds both channels of each pair that it holds one of.
  template <typename Sums>
  __device__ void rotate(const Sums& sums) const {
    constexpr int kHalf = Sums::kPairs / 2;
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      const float* angles = op.rotation.angles.row<float>(max(sums.output_row(row), 0));
#pragma unroll
      for (int pair = 0; pair < Sums::kPairs; ++pair) {
        const int col = Fragment<kHeadDim>::col(pair);
        if constexpr (kPairing == op::Pairing::kAdjacent) {
          const float2 angle = *reinterpret_cast<const float2*>(angles + col);
          turn(sums.at(row, pair, 0), sums.at(row, pair, 1), angle.x, angle.y);
        } else if (pair < kHalf) {
          const float4 angle = *reinterpret_cast<const float4*>(angles + 2 * col);
          turn(sums.at(row, pair, 0), sums.at(row, pair + kHalf, 0), angle.x, angle.y);
          turn(sums.at(row, pair, 1), sums.at(row, pair + kHalf, 1), angle.z, angle.w);
        }
      }
    }
  }

  template <int kFragments>
  __device__ void finish(Fragment<kHeadDim> (&fragments)[kFragments], const Schedule& schedule,
                         const Tile& tile) const {
    const Sums<kFragments, kHeadDim> sums{fragments, schedule, tile};
    sums.dequantize(op.x.scales, op.weight.scales);
    const op::HeadRotation& rotation = op.rotation;
    const int head = tile.col / kHeadDim;
    if (head < rotation.heads.queries + rotation.heads.keys) {
      const Tensor& gain = head < rotation.heads.queries ? rotation.query_gain : rotation.key_gain;
      normalize(sums, gain.row<float>(0));
      rotate(sums);
    }
    sums.store(op.out);
  }
};

template <op::Pairing kPairing>
void run_qkv(const Device& device, const op::QkvLinear& op) {
  run<Shape<192, 128>, Shape<128, 128>, Shape<64, 128>>(
      device, matrix_problem(op.x, op.weight, op.out), QkvEpilogue<kPairing>{op});
}

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::QkvLinear& op) {
  if (op.rotation.heads.dim != gemm::kHeadDim) {
    run(device, op::Linear{.x = op.x, .layer = {op.weight}, .out = op.out});
    rotate_heads(device, op.rotation, op.out);
  } else if (op.rotation.pairing == op::Pairing::kAdjacent) {
    gemm::run_qkv<op::Pairing::kAdjacent>(device, op);
  } else {
    gemm::run_qkv<op::Pairing::kHalves>(device, op);
  }
}

}  // namespace linocut::cuda
