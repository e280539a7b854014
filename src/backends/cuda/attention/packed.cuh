#pragma once

#include "ops/ops.h"

// Queries, keys and values in 8 bits, as the QKV epilogue writes them and attention reads them.
// Each block is laid out as the tensor cores take it, so it loads in one plain copy.
namespace linocut::cuda {

struct alignas(128) PackedBlock {
  static constexpr int kTokens = 96;
  static constexpr int kGroups = kTokens / op::kPackedGroup;

  struct GroupScales {
    float key;
    float value_log2;
    float value_inverse;
    float unused;
  };

  union {
    // INT8 queries or keys: [token / 8][channel / 16][token % 8]. Their channels are in the order
    // in which a thread holds them, which no dot product can tell.
    uint4 rows[kTokens / 8][8][8];
    // FP8 values: [token / 16][channel], with tokens in the order 0, 8, 1, 9, ... in which a thread
    // holds their weights.
    uint4 columns[kGroups][op::kHeadDim];
  };
  union {
    float query_scales[kTokens];
    GroupScales groups[kGroups];  // with the keys, since the softmax needs those of the values too
  };
};
static_assert(op::kPackedPadding % PackedBlock::kTokens == 0 && op::kPackedGroup == 16);

struct PackedHeads {
  PackedBlock* blocks;
  int blocks_per_head;

  explicit PackedHeads(const Tensor& qkv)
      : blocks(qkv.row<PackedBlock>(0)),
        blocks_per_head(round_up(qkv.rows, op::kPackedPadding) / PackedBlock::kTokens) {}

  __device__ PackedBlock& at(int head, int token) const {
    return blocks[head * blocks_per_head + token / PackedBlock::kTokens];
  }
};

}  // namespace linocut::cuda
