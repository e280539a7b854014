#pragma once

#include "backends/cuda/gemm/epilogue.cuh"

// Queries, keys and values as one product. A tile is one head wide, so its epilogue can normalize
// and rotate it.
namespace linocut::cuda::gemm {

using op::kHeadDim;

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

  // Under either pairing, a thread holds both channels of each pair that it holds one of. Angles
  // are computed here, because reading a table of them takes longer than the tile's product.
  template <typename Sums>
  __device__ void rotate(const Sums& sums) const {
    constexpr bool kAdjacent = kPairing == op::Pairing::kAdjacent;
    const op::Rotary& rotary = op.rotation.rotary;
#pragma unroll
    for (int row = 0; row < Sums::kRows; ++row) {
      const float4 position = *rotary.positions.row<float4>(max(sums.product_row(row), 0));
#pragma unroll
      for (int i = 0; i < Sums::kPairs; ++i) {
        const int pair =
            kAdjacent ? Fragment<kHeadDim>::col(i) / 2 : Fragment<kHeadDim>::col(i / 2) + i % 2;
        float& a = kAdjacent ? sums.at(row, i, 0) : sums.at(row, i / 2, i % 2);
        float& b = kAdjacent ? sums.at(row, i, 1) : sums.at(row, (i + Sums::kPairs) / 2, i % 2);
        const float along = pair < rotary.second_axis  ? position.x
                            : pair < rotary.third_axis ? position.y
                                                       : position.z;
        float sine, cosine;
        __sincosf(along * rotary.frequencies.row<float>(0)[pair], &sine, &cosine);
        const float turned = a * cosine - b * sine;
        b = a * sine + b * cosine;
        a = turned;
      }
    }
  }

  __device__ void prepare(const Sums<kHeadDim>& sums) const {
    const op::HeadRotation& rotation = op.rotation;
    const int head = sums.tile.col / kHeadDim;
    if (head < rotation.heads.queries + rotation.heads.keys) {
      const Tensor& gain = head < rotation.heads.queries ? rotation.query_gain : rotation.key_gain;
      normalize(sums, gain.row<float>(0));
      rotate(sums);
    }
  }

  __device__ void finish(const Sums<kHeadDim>& sums) const {
    prepare(sums);
    sums.store(op.out);
  }
};

}  // namespace linocut::cuda::gemm
