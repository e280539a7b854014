#pragma once

#include "ops/context.h"

// Keys and values that are computed once, and attended to in every step.
namespace linocut {

inline Tensor keys_and_values(const Tensor& qkv, const op::Heads& heads) {
  return qkv.slice_cols(heads.first_key() * heads.dim, 2 * heads.keys * heads.dim);
}

// How one block's lie in memory.
class PrefixRoom {
 public:
  PrefixRoom(int64_t tokens, const op::Heads& heads, bool packed);

  int64_t bytes() const { return heads_.storage_bytes() + centre_.storage_bytes(); }
  op::Prefix at(std::byte* memory) const;

 private:
  int64_t tokens_;
  Tensor heads_, centre_;
};

void store_prefix(Context& context, const Tensor& keys_and_values, const op::Prefix& to);

}  // namespace linocut
