#include "models/prefix.h"

namespace linocut {

PrefixRoom::PrefixRoom(int64_t tokens, const op::Heads& heads, bool packed)
    : tokens_(tokens),
      heads_(packed ? Tensor::shaped(DType::kU8, round_up(tokens, op::kPackedPadding),
                                     2 * heads.keys * op::Prefix::kPackedHeadBytes)
                    : Tensor::shaped(DType::kBf16, tokens, 2 * heads.keys * heads.dim)),
      centre_(Tensor::shaped(DType::kF32, packed ? 1 : 0, heads.keys * heads.dim)) {}

op::Prefix PrefixRoom::at(std::byte* memory) const {
  return {heads_.placed_at(memory).slice_rows(0, tokens_),
          centre_.placed_at(memory != nullptr ? memory + heads_.storage_bytes() : memory)};
}

void store_prefix(Context& context, const Tensor& keys_and_values, const op::Prefix& to) {
  if (to.is_packed()) return context.run(op::PackPrefix{keys_and_values, to});
  context.run(op::RowPass{.x = keys_and_values, .out = to.heads});
}

}  // namespace linocut
