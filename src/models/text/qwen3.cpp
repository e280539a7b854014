#include "models/text/qwen3.h"

#include <fmt/format.h>

#include "models/layers.h"
#include "models/rotary.h"

namespace linocut {
namespace {

void require_plain_qwen3(const Config& config) {
  if (config.text("model_type") != "qwen3") config.refuse("model_type", R"("qwen3")");
  config.require("hidden_act", R"("silu")");
  config.require("attention_bias", "false");
  config.require("use_sliding_window", "false");
  config.require_each("layer_types", R"("full_attention")");
  config.require("rope_scaling", "null");
  config.child("rope_parameters").require("rope_type", R"("default")");
}

op::Heads read_heads(const Config& config) {
  const int queries = config.integer("num_attention_heads", 1, 256);
  const int keys = config.integer("num_key_value_heads", 1, queries, queries);
  if (queries % keys != 0) config.refuse("num_key_value_heads", "divisors of num_attention_heads");
  return {queries, keys, read_width(config, "head_dim", op::kMaxHeadDim)};
}

}  // namespace

Qwen3Encoder::Qwen3Encoder(const Config& config, WeightList& list) {
  require_plain_qwen3(config);
  width_ = read_width(config, "hidden_size");
  vocabulary_ = config.integer("vocab_size", 1, 1 << 24);
  heads_ = read_heads(config);
  eps_ = config.positive("rms_norm_eps", 1e-6);
  // transformers 5 moved theta.
  theta_ =
      config.child("rope_parameters").positive("rope_theta", config.positive("rope_theta", 1e4));
  const int mlp_width = read_width(config, "intermediate_size");
  blocks_.resize(config.integer("num_hidden_layers", 1, 1024) - 1);

  list.allow_prefix("model.");
  list.host_table(embeddings_, "embed_tokens.weight", {vocabulary_, width_});
  for (size_t i = 0; i < blocks_.size(); ++i) {
    declare(blocks_[i], fmt::format("layers.{}.", i), mlp_width, list);
  }
  list.ignore(fmt::format("layers.{}.", blocks_.size()));
  list.ignore("norm.weight");
  list.ignore("lm_head.weight");
}

void Qwen3Encoder::declare(Block& block, const std::string& name, int mlp_width,
                           WeightList& list) const {
  const std::string attention = name + "self_attn.";
  const int queries = heads_.queries * heads_.dim;
  const int keys = heads_.keys * heads_.dim;
  list.vector(block.attention_gain, name + "input_layernorm.weight", {width_});
  list.large_linear(block.qkv, {attention + "q_proj", attention + "k_proj", attention + "v_proj"},
                    {queries, keys, keys}, width_);
  list.vector(block.query_gain, attention + "q_norm.weight", {heads_.dim});
  list.vector(block.key_gain, attention + "k_norm.weight", {heads_.dim});
  list.large_linear(block.out, {attention + "o_proj"}, {width_}, queries);
  list.vector(block.mlp_gain, name + "post_attention_layernorm.weight", {width_});
  list.large_linear(block.gate_up, {name + "mlp.gate_proj", name + "mlp.up_proj"},
                    {mlp_width, mlp_width}, width_);
  list.large_linear(block.down, {name + "mlp.down_proj"}, {width_}, mlp_width);
}

void Qwen3Encoder::run(Context& context, const Block& block, const Tensor& x,
                       const op::Rotary& rotary) const {
  const op::HeadRotation rotation{heads_, block.query_gain, block.key_gain, eps_, rotary};
  Buffer y = input_for(context, block.qkv, {.x = x, .norm = {block.attention_gain, eps_}});
  y = self_attention(context, std::move(y), block.qkv, rotation, /*causal=*/true);
  y = input_for(context, block.out, std::move(y));
  run_linear(context, y, block.out, x, /*residual=*/x);

  y = input_for(context, block.gate_up, {.x = x, .norm = {block.mlp_gain, eps_}});
  y = gated_units(context, std::move(y), block.gate_up);
  y = input_for(context, block.down, std::move(y));
  run_linear(context, y, block.down, x, /*residual=*/x);
}

// The reference pads on the right and then drops the padding. Attention is causal, so running
// without it is the same.
Buffer Qwen3Encoder::encode(Context& context, std::span<const int32_t> tokens) const {
  const int count = tokens.size();
  Buffer x = context.upload(DType::kBf16, count, width_, [&](int64_t row, std::span<float> to) {
    embeddings_.read_floats(int64_t{tokens[row]} * width_, to);
  });
  const RotaryTable rotary(context, {heads_.dim}, theta_, op::Pairing::kHalves, count,
                           [](int token) { return RotaryTable::Axes{token}; });
  for (const Block& block : blocks_) run(context, block, x, rotary.of_tokens(0, count));
  return x;
}

}  // namespace linocut
