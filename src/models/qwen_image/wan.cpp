#include "models/qwen_image/wan.h"

#include <fmt/format.h>

namespace linocut::qwen_image {

Statistics::Statistics(const Config& config)
    : means(config.numbers("latents_mean")), deviations(config.numbers("latents_std")) {
  config.require("_class_name", R"("AutoencoderKLQwenImage21")");
  config.require("is_residual", "true");
  config.require("patch_size", "null");
  const int channels = config.integer("z_dim", 1, 256, 64);
  for (const auto& [key, values] :
       {std::pair{"latents_mean", &means}, {"latents_std", &deviations}}) {
    if (std::ssize(*values) != channels) config.refuse(key, "z_dim numbers");
  }
}

std::vector<int> read_widths(const Config& config, int base) {
  std::vector<int> widths = config.integers("dim_mult", 1, 64);
  if (widths.size() != 5) config.refuse("dim_mult", "five factors");
  if (config.count("temperal_downsample") != 4) config.refuse("temperal_downsample", "four flags");
  for (int& width : widths) width *= base;
  return widths;
}

int read_phases(const Config& config, int stage) {
  return config.flag(fmt::format("temperal_downsample.{}", stage), false) ? 8 : 4;
}

// The names of Wan's original code, where a stage's resampler follows its resnets.
WeightList::Naming wan_naming(const std::string& way, int resnets) {
  return {{"norm1", "residual.0"},
          {"conv1", "residual.2"},
          {"norm2", "residual.3"},
          {"conv2", "residual.6"},
          {"conv_shortcut", "shortcut"},
          {"^post_quant_conv", "conv2"},
          {"^quant_conv", "conv1"},
          {"coder.conv_in", "coder.conv1"},
          {"norm_out", "head.0"},
          {"conv_out", "head.2"},
          {"mid_block.resnets.0", "middle.0"},
          {"mid_block.attentions.0", "middle.1"},
          {"mid_block.resnets.1", "middle.2"},
          {way + "_blocks", way + "samples"},
          {"resnets", way + "samples"},
          {way + "sampler", fmt::format("{}samples.{}", way, resnets)}};
}

void declare(vae::Middle& middle, const std::string& name, int width, WeightList& list) {
  middle.before.declare(list, name + "resnets.0.", width, width, vae::kByPixel);
  vae::Attention& attention = middle.attention.emplace();
  attention.norm.declare(list, name + "attentions.0.norm", width, vae::kByPixel, {1, 1});
  list.pointwise(attention.qkv, {name + "attentions.0.to_qkv"}, {3 * width}, width);
  list.pointwise(attention.out, {name + "attentions.0.proj"}, {width}, width);
  middle.after.declare(list, name + "resnets.1.", width, width, vae::kByPixel);
}

}  // namespace linocut::qwen_image
