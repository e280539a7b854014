#include "backends/cuda/attention/packed.cuh"
#include "backends/cuda/attention/packing.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"

namespace linocut::cuda {
namespace {

__device__ __forceinline__ uint32_t scale_codes(uint32_t codes, float factor) {
  const float2 low = unpack_fp8(codes), high = unpack_fp8(codes >> 16);
  return pack_fp8(low.x * factor, low.y * factor, high.x * factor, high.y * factor);
}

// Scales are so coarse that most groups have the head's already, and are left alone.
__global__ __launch_bounds__(op::kHeadDim) void unify_kernel(const PackedHeads packed,
                                                             const op::Heads heads) {
  __shared__ float partials[32];
  follow_previous_kernel();
  const int count = packed.blocks_per_head;
  PackedBlock* values = &packed.at(heads.queries + heads.keys + blockIdx.x / count, 0);
  float largest = 0;
#pragma unroll 3
  for (int i = threadIdx.x; i < count * PackedBlock::kGroups; i += op::kHeadDim) {
    largest =
        Max()(largest, values[i / PackedBlock::kGroups].group_scales[i % PackedBlock::kGroups]);
  }
  PackedBlock& own = values[blockIdx.x % count];
  float scales[PackedBlock::kGroups];
  for (int group = 0; group < PackedBlock::kGroups; ++group)
    scales[group] = own.group_scales[group];
  largest = reduce_block(largest, Max(), 0.0F, partials);

  uint4 codes[PackedBlock::kGroups];
  for (int group = 0; group < PackedBlock::kGroups; ++group) {
    if (scales[group] < largest) codes[group] = own.columns.codes[group][threadIdx.x];
  }
  for (int group = 0; group < PackedBlock::kGroups; ++group) {
    if (!(scales[group] < largest)) continue;
    const float factor = scales[group] / largest;
    const auto [x, y, z, w] = codes[group];
    own.columns.codes[group][threadIdx.x] = {scale_codes(x, factor), scale_codes(y, factor),
                                             scale_codes(z, factor), scale_codes(w, factor)};
  }
  if (threadIdx.x == 0) own.head_scale = largest;
}

struct LoadedHead {
  static constexpr int kRows = 2;
  static constexpr int kPairs = op::kHeadDim / 8;

  Fragment<op::kHeadDim>& fragment;
  int output_rows[kRows];  // -1 past the last token

  __device__ float& at(int row, int pair, int side) const { return fragment.at(row, pair, side); }
};

__global__ __launch_bounds__(kGroupThreads) void pack_kernel(const op::PackPrefix op,
                                                             const PackedHeads packed, int tiles) {
  follow_previous_kernel();
  const int slot = blockIdx.x / tiles;
  Fragment<op::kHeadDim> values;
  const int token = blockIdx.x % tiles * kMmaRows + values.row(0);
  LoadedHead head{values};
#pragma unroll
  for (int row = 0; row < LoadedHead::kRows; ++row) {
    const int from = head.output_rows[row] = token + 8 * row < op.heads.rows ? token + 8 * row : -1;
    const uint32_t* pairs = op.heads.row<uint32_t>(from) + slot * op::kHeadDim / 2;
#pragma unroll
    for (int pair = 0; pair < LoadedHead::kPairs; ++pair) {
      const float2 two = unpack_bf16(from < 0 ? 0 : pairs[values.col(pair) / 2]);
      head.at(row, pair, 0) = two.x;
      head.at(row, pair, 1) = two.y;
    }
  }
  const Tensor& centre = op.out.key_centre;
  PackedBlock& block = packed.at(slot, token);
  if (slot * op::kHeadDim < centre.cols) {
    pack_keys(head, centre.row<float>(0) + slot * op::kHeadDim, block,
              token % PackedBlock::kTokens);
  } else {
    pack_values(head, block, token % PackedBlock::kTokens);
  }
}

}  // namespace

void unify_value_scales(const Device& device, const PackedHeads& packed, const op::Heads& heads) {
  launch(device, unify_kernel, {heads.keys * packed.blocks_per_head, op::kHeadDim}, packed, heads);
}

void run(const Device& device, const op::PackPrefix& op) {
  const Tensor& centre = op.out.key_centre;
  const op::Heads heads{0, static_cast<int>(centre.cols / op::kHeadDim), op::kHeadDim};
  const PackedHeads packed(op.out.heads);
  const int tiles = packed.blocks_per_head * PackedBlock::kTokens / kMmaRows;
  run(device, op::MeanRow{op.heads.slice_cols(0, centre.cols), centre});
  launch(device, pack_kernel, {heads.slots() * tiles, kGroupThreads}, op, packed, tiles);
  unify_value_scales(device, packed, heads);
}

}  // namespace linocut::cuda
