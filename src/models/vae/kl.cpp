#include "models/vae/kl.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace linocut::kl {

bool is_folded(const Config& config) { return config.text("_class_name") == "AutoencoderKLFlux2"; }

std::vector<int> read_widths(const Config& config, const std::string& key, int groups) {
  std::vector<int> widths = config.integers(key, 1, op::kMaxGroupNormChannels);
  const auto fits = [&](int width) {
    return width % groups == 0 && width % op::kWidthMultiple == 0;
  };
  if (widths.size() > 6 || !std::all_of(widths.begin(), widths.end(), fits)) {
    config.refuse(key, "up to six multiples of 8 and of norm_num_groups");
  }
  return widths;
}

// The names of the original latent diffusion code, whose stages count from the image's end.
void allow_original_names(WeightList& list, int stages) {
  WeightList::Naming naming{{"mid_block.resnets.0", "mid.block_1"},
                            {"mid_block.resnets.1", "mid.block_2"},
                            {"mid_block.attentions.0", "mid.attn_1"},
                            {"group_norm", "norm"},
                            {"to_out.0", "proj_out"},
                            {".to_", "."},
                            {"resnets", "block"},
                            {"upsamplers.0", "upsample"},
                            {"downsamplers.0", "downsample"},
                            {"down_blocks", "down"},
                            {"^quant_conv", "encoder.quant_conv"},
                            {"conv_shortcut", "nin_shortcut"},
                            {"conv_norm_out", "norm_out"},
                            {"^post_quant_conv", "decoder.post_quant_conv"}};
  for (int i = 0; i < stages; ++i) {
    naming.emplace_back(fmt::format("up_blocks.{}.", i), fmt::format("up.{}.", stages - 1 - i));
  }
  list.allow_prefixes({"first_stage_model.", "vae."});
  list.add_naming(naming);
}

void declare(vae::Middle& middle, const Config& config, const std::string& name, int width,
             int groups, WeightList& list) {
  middle.before.declare(list, name + "resnets.0.", width, width, groups);
  if (config.flag("mid_block_add_attention", true)) {
    const std::string own = name + "attentions.0.";
    middle.attention.emplace().norm.declare(list, own + "group_norm", width, groups);
    list.linear(middle.attention->qkv, {own + "to_q", own + "to_k", own + "to_v"},
                {width, width, width}, width);
    list.linear(middle.attention->out, {own + "to_out.0"}, {width}, width);
  }
  middle.after.declare(list, name + "resnets.1.", width, width, groups);
}

Space::Space(const Config& config, WeightList& list) {
  channels_ = config.integer("latent_channels", 1, 256, is_folded(config) ? 32 : 4);
  if (!is_folded(config)) {
    config.require("_class_name", R"("AutoencoderKL")");
    // diffusers' own scale is that of another latent space, and its pipeline needs a shift.
    scale_ = 1 / config.positive("scaling_factor");
    shift_ = config.number("shift_factor");
    return;
  }
  config.require("patch_size", "[2, 2]");
  fold_ = 2;
  variance_eps_ = config.positive("batch_norm_eps", 1e-4);
  list.host_table(means_, "bn.running_mean", {4 * channels_});
  list.host_table(variances_, "bn.running_var", {4 * channels_});
  list.ignore("bn.num_batches_tracked");
}

Space::Scaling Space::scaling(const Context& context) const {
  const int count = channels_ * fold_ * fold_;
  Scaling scaling{std::vector(count, scale_), std::vector(count, shift_)};
  if (fold_ == 1 || context.is_rehearsal()) return scaling;
  means_.read_floats(0, scaling.shifts);
  variances_.read_floats(0, scaling.scales);
  for (float& scale : scaling.scales) scale = std::sqrt(scale + variance_eps_);
  return scaling;
}

}  // namespace linocut::kl
