#include "models/z_image/weights.h"

#include <fmt/format.h>

#include <algorithm>

namespace linocut::z_image {
namespace {

constexpr int kTimeHidden = 1024;
// The reference fixes it, whatever norm_eps says.
constexpr float kHeadNormEps = 1e-5F;

void declare(Block& block, const std::string& name, const TransformerConfig& config,
             bool attends_to_image, WeightList& list) {
  const std::string attention = name + "attention.";
  const std::string mlp = name + "feed_forward.";
  const int width = config.width;
  list.large_linear(block.qkv.layer, {attention + "to_q", attention + "to_k", attention + "to_v"},
                    {width, width, width}, width);
  list.mark_feeder(name + "attention_norm1");
  block.qkv.declare_heads(list, config.heads, attention + "norm_q", attention + "norm_k",
                          kHeadNormEps, attends_to_image);
  list.large_linear(block.out, {attention + "to_out.0"}, {width}, width);
  list.mark_feeder(attention + "to_v");
  list.large_linear(block.gate_up, {mlp + "w1", mlp + "w3"}, {config.mlp_width, config.mlp_width},
                    width);
  list.mark_feeder(name + "ffn_norm1");
  list.large_linear(block.down, {mlp + "w2"}, {width}, config.mlp_width);
  list.mark_feeder(mlp + "w3");
  list.vector(block.gains[kAttentionIn], name + "attention_norm1.weight", {width});
  list.vector(block.gains[kAttentionOut], name + "attention_norm2.weight", {width});
  list.vector(block.gains[kMlpIn], name + "ffn_norm1.weight", {width});
  list.vector(block.gains[kMlpOut], name + "ffn_norm2.weight", {width});
}

}  // namespace

TransformerConfig::TransformerConfig(const Config& config) {
  config.require("_class_name", R"("ZImageTransformer2DModel")");
  config.require("all_patch_size", "[2]");
  config.require("all_f_patch_size", "[1]");
  config.require("qk_norm", "true");
  config.require("siglip_feat_dim", "null");
  width = read_width(config, "dim", op::kMaxRowWidth / 8 * 3);
  mlp_width = static_cast<int>(width / 3.0 * 8);
  if (mlp_width % op::kWidthMultiple != 0) config.refuse("dim", "multiples of 24");
  latent_channels = config.integer("in_channels", 4, 256);
  text_width = read_width(config, "cap_feat_dim");
  layers = config.integer("n_layers", 1, 1024);
  refiner_layers = config.integer("n_refiner_layers", 0, 1024);
  heads = read_heads(config, "n_heads", width);
  config.integer("n_kv_heads", heads.keys, heads.keys, heads.keys);
  eps = config.positive("norm_eps", 1e-5);
  time_scale = config.positive("t_scale", 1000);
  axes = read_rotary_axes(config, "axes_dims", heads.dim, config.positive("rope_theta", 256));
  axis_lengths = config.integers("axes_lens", 1, 1 << 20);
  if (axis_lengths.size() != 3 || axis_lengths[0] < kSequenceMultiple + 2) {
    config.refuse("axes_lens", "three lengths, the first at least 34");
  }
}

std::optional<Config> Weights::infer(const Shapes& shapes, const Config& usual) {
  if (!shapes.has("cap_pad_token")) return {};
  const char* norm = "layers.0.attention_norm1.weight";
  const int64_t heads =
      shapes.ratio(norm, "layers.0.attention.norm_q.weight|layers.0.attention.q_norm.weight");
  return usual.resized(
      {{"dim", shapes.size(norm)},
       {"n_heads", heads},
       {"n_kv_heads", heads},
       {"n_layers", shapes.count("layers.{0}.attention_norm1.weight")},
       {"n_refiner_layers", shapes.count("noise_refiner.{0}.attention_norm1.weight")},
       {"in_channels",
        shapes.size("all_x_embedder.2-1.weight|x_embedder.weight", -1) / (kPatch * kPatch)},
       {"cap_feat_dim", shapes.size("cap_embedder.0.weight")}});
}

Weights::Weights(const Config& config, WeightList& list)
    : TransformerConfig(config),
      text_blocks(refiner_layers),
      image_blocks(refiner_layers + layers) {
  const int time_width = std::min(width, 256);
  const int features = latent_channels * kPatch * kPatch;
  list.add_naming({{"to_q", "qkv"},
                   {"to_k", "qkv"},
                   {"to_v", "qkv"},
                   {"to_out.0", "out"},
                   {"norm_q", "q_norm"},
                   {"norm_k", "k_norm"},
                   {"all_x_embedder.2-1", "x_embedder"},
                   {"all_final_layer.2-1", "final_layer"}});
  list.ignore("norm_final.weight");
  time.declare(list, "t_embedder.mlp.0", "t_embedder.mlp.2", kTimeHidden, time_width);
  list.linear(patch_embedder, {"all_x_embedder.2-1"}, {width}, features);
  list.vector(image_pad, "x_pad_token", {1, width});
  list.vector(text_gain, "cap_embedder.0.weight", {text_width});
  list.linear(text_embedder, {"cap_embedder.1"}, {width}, text_width);
  list.vector(text_pad, "cap_pad_token", {1, width});
  for (int i = 0; i < refiner_layers; ++i) {
    declare(text_blocks[i], fmt::format("context_refiner.{}.", i), *this,
            /*attends_to_image=*/false, list);
  }
  WeightList::Names modulations;
  for (int i = 0; i < std::ssize(image_blocks); ++i) {
    const std::string name = i < refiner_layers ? fmt::format("noise_refiner.{}.", i)
                                                : fmt::format("layers.{}.", i - refiner_layers);
    declare(image_blocks[i], name, *this, /*attends_to_image=*/true, list);
    modulations.push_back(name + "adaLN_modulation.0");
  }
  list.linear(modulation, modulations, Shape(modulations.size(), kGainCount * width), time_width);
  list.linear(final_modulation, {"all_final_layer.2-1.adaLN_modulation.1"}, {width}, time_width);
  list.linear(final_linear, {"all_final_layer.2-1.linear"}, {features}, width);
}

}  // namespace linocut::z_image
