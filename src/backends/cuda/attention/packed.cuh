#pragma once

#include "backends/cuda/device.h"
#include "ops/ops.h"

// Queries, keys and values in 8 bits, as the QKV epilogue writes them and attention reads them.
// Each block is laid out as the tensor cores take it, so it loads in one plain copy.
namespace linocut::cuda {

struct PackedBlock {
  static constexpr int kTokens = 96;
  static constexpr int kGroups = kTokens / op::kPackedGroup;
  // Eight more channels hold ones, so that the product also sums each row's weights.
  static constexpr int kValueChannels = op::kHeadDim + 8;

  // INT8 queries or keys: [token / 8][channel / 16][token % 8]. Their channels are in the order in
  // which a thread holds them, which no dot product can tell.
  struct alignas(128) Rows {
    uint4 codes[kTokens / 8][8][8];
    float scales[kTokens];  // of each query, or of each group of keys
  };
  // FP8 values: [token / 16][channel], with tokens in the order 0, 8, 1, 9, ... in which a thread
  // holds their weights.
  struct alignas(128) Columns {
    uint4 codes[kGroups][kValueChannels];
  };

  union {
    Rows rows;
    Columns columns;
  };
  float group_scales[kGroups];  // of values as the epilogue leaves them: powers of 16
  float head_scale;             // of values once they have been unified
};
static_assert(op::kPackedPadding % PackedBlock::kTokens == 0 && op::kPackedGroup == 16);
static_assert(sizeof(PackedBlock) <= PackedBlock::kTokens * op::Prefix::kPackedHeadBytes);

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

// Brings each head's values to one scale, its largest group's.
void unify_value_scales(const Device& device, const PackedHeads& packed, const op::Heads& heads);

}  // namespace linocut::cuda
