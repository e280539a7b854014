#include "backends/cuda/attention/bf16.cuh"
#include "backends/cuda/attention/eight_bit.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace attention {
namespace {

template <typename Math>
void run_in_bf16(const Device& device, const op::Attention& op) {
  const HeadReader context(op.qkv, op.heads, Math::kKeys);
  run(device,
      Plan<Math>{{{op.qkv, op.heads, kMmaRows},
                  context,
                  op.prefix.heads.empty()
                      ? context
                      : HeadReader(op.prefix.heads, {0, op.heads.keys, op.heads.dim}, Math::kKeys),
                  Segments(op, Math::kKeys)},
                 op});
}

template <typename Math>
void run_in_eight_bits(const Device& device, const op::Attention& op) {
  run(device,
      Plan<Math>{{PackedHeads(op.qkv), PackedHeads(op.prefix.heads), Segments(op, Math::kKeys)},
                 op});
}

}  // namespace
}  // namespace attention

void run(const Device& device, const op::Attention& op) {
  using attention::Bf16Math;
  using attention::EightBitMath;
  if (op.prefix.is_packed()) {
    attention::run_in_eight_bits<EightBitMath</*kPrefixed=*/true>>(device, op);
  } else if (op.packed) {
    attention::run_in_eight_bits<EightBitMath</*kPrefixed=*/false>>(device, op);
  } else if (op.heads.dim > op::kHeadDim || op.heads.gated) {
    attention::run_in_bf16<Bf16Math<op::kMaxHeadDim>>(device, op);
  } else {
    attention::run_in_bf16<Bf16Math<op::kHeadDim>>(device, op);
  }
}

}  // namespace linocut::cuda
