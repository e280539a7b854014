#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weight_list.h"
#include "ops/context.h"

namespace linocut {

// The Qwen3 decoder as a text encoder. It gives the output of the last layer but one, with no
// final norm, so the last layer is never loaded.
class Qwen3Encoder {
 public:
  Qwen3Encoder(const Config& config, WeightList& list);

  int width() const { return width_; }
  int vocabulary() const { return vocabulary_; }
  Buffer encode(Context& context, std::span<const int32_t> tokens) const;

 private:
  struct Block {
    Tensor attention_gain, query_gain, key_gain, mlp_gain;
    Layer qkv, out, gate_up, down;
  };

  void declare(Block& block, const std::string& name, int mlp_width, WeightList& list) const;
  void run(Context& context, const Block& block, const Tensor& x, const op::Rotary& rotary) const;

  int width_;
  int vocabulary_;
  op::Heads heads_;
  float eps_;
  double theta_;
  StoredTensor embeddings_;
  std::vector<Block> blocks_;
};

}  // namespace linocut
