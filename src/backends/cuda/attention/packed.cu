#include "backends/cuda/attention/packed.cuh"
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

}  // namespace

void unify_value_scales(const Device& device, const PackedHeads& packed, const op::Heads& heads) {
  launch(device, unify_kernel, {heads.keys * packed.blocks_per_head, op::kHeadDim}, packed, heads);
}

}  // namespace linocut::cuda
