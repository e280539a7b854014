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
                  op.prefix.empty() ? context : HeadReader(op.prefix, op.heads, Math::kKeys),
                  static_cast<int>(ceil_div(op.prefix.rows, Math::kKeys))},
                 op});
}

}  // namespace
}  // namespace attention

void run(const Device& device, const op::Attention& op) {
  using attention::Bf16Math;
  if (op.packed) {
    attention::run(device, attention::Plan<attention::EightBitMath>{{PackedHeads(op.qkv)}, op});
  } else if (op.heads.dim > op::kHeadDim || op.heads.gated) {
    attention::run_in_bf16<Bf16Math<op::kMaxHeadDim>>(device, op);
  } else {
    attention::run_in_bf16<Bf16Math<op::kHeadDim>>(device, op);
  }
}

}  // namespace linocut::cuda
