#include "backends/cuda/attention/bf16.cuh"
#include "backends/cuda/attention/eight_bit.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {

void run(const Device& device, const op::Attention& op) {
  using attention::Bf16Math;
  using attention::EightBitMath;
  if (op.packed) return attention::run<EightBitMath>(device, op, {PackedHeads(op.qkv)});
  const op::Heads& heads = op.heads;
  const auto map = [&](int rows) {
    return make_tensor_map(op.qkv, {heads.dim, heads.queries + 2 * heads.keys, op.qkv.rows},
                           {heads.dim * 2, op.qkv.row_bytes}, {1, rows});
  };
  attention::run<Bf16Math>(device, op, {map(attention::kQueries), map(Bf16Math::kKeys)});
}

}  // namespace linocut::cuda
