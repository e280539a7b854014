#include "backends/cuda/attention/bf16.cuh"
#include "backends/cuda/attention/eight_bit.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace attention {
namespace {

template <typename Math>
void run_in_bf16(const Device& device, const op::Attention& op) {
  const auto map = [&](int rows) {
    return make_tensor_map(op.qkv, {op.heads.dim, op.heads.slots(), op.qkv.rows},
                           {op.heads.dim * 2, op.qkv.row_bytes}, {1, rows});
  };
  run<Math>(device, op, {map(kMmaRows), map(Math::kKeys)});
}

}  // namespace
}  // namespace attention

void run(const Device& device, const op::Attention& op) {
  using attention::Bf16Math;
  if (op.packed) {
    attention::run<attention::EightBitMath>(device, op, {PackedHeads(op.qkv)});
  } else if (op.heads.dim > op::kHeadDim || op.heads.gated) {
    attention::run_in_bf16<Bf16Math<op::kMaxHeadDim>>(device, op);
  } else {
    attention::run_in_bf16<Bf16Math<op::kHeadDim>>(device, op);
  }
}

}  // namespace linocut::cuda
