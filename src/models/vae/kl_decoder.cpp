#include "models/vae/kl_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/layers.h"

namespace linocut {
namespace {

bool is_folded(const Config& config) { return config.text("_class_name") == "AutoencoderKLFlux2"; }

const char* widths_key(const Config& config) {
  return config.has("decoder_block_out_channels") ? "decoder_block_out_channels"
                                                  : "block_out_channels";
}

std::vector<int> read_widths(const Config& config, int groups) {
  const char* key = widths_key(config);
  std::vector<int> widths = config.integers(key, 1, op::kMaxGroupNormChannels);
  const auto fits = [&](int width) {
    return width % groups == 0 && width % op::kWidthMultiple == 0;
  };
  if (widths.size() > 6 || !std::all_of(widths.begin(), widths.end(), fits)) {
    config.refuse(key, "up to six multiples of 8 and of norm_num_groups");
  }
  std::reverse(widths.begin(), widths.end());
  return widths;
}

// The names of the original latent diffusion code, whose stages count from the image's end.
WeightList::Naming original_naming(int stages) {
  WeightList::Naming naming{{"mid_block.resnets.0", "mid.block_1"},
                            {"mid_block.resnets.1", "mid.block_2"},
                            {"mid_block.attentions.0", "mid.attn_1"},
                            {"group_norm", "norm"},
                            {"to_out.0", "proj_out"},
                            {".to_", "."},
                            {"resnets", "block"},
                            {"upsamplers.0", "upsample"},
                            {"conv_shortcut", "nin_shortcut"},
                            {"conv_norm_out", "norm_out"},
                            {"^post_quant_conv", "decoder.post_quant_conv"}};
  for (int i = 0; i < stages; ++i) {
    naming.emplace_back(fmt::format("up_blocks.{}.", i), fmt::format("up.{}.", stages - 1 - i));
  }
  return naming;
}

}  // namespace

std::optional<Config> KlDecoder::infer(const Shapes& shapes, const Config& usual) {
  const int64_t stages = shapes.count(
      "decoder.up_blocks.{0}.resnets.0.norm2.weight|decoder.up.{0}.block.0.norm2.weight");
  if (stages == 0 || shapes.has("bn.running_mean") != is_folded(usual)) return {};
  std::vector<int64_t> widths(stages);
  for (int i = 0; i < stages; ++i) {
    widths[i] = shapes.size(fmt::format(
        "decoder.up_blocks.{}.resnets.0.norm2.weight|decoder.up.{}.block.0.norm2.weight",
        stages - 1 - i, i));
  }
  return usual.resized(
      {{widths_key(usual), widths},
       {"latent_channels", shapes.size("decoder.conv_in.weight", 1)},
       {"layers_per_block",
        shapes.count(
            "decoder.up_blocks.0.resnets.{0}.norm2.weight|decoder.up.0.block.{0}.norm2.weight") -
            1},
       {"use_post_quant_conv", shapes.has("post_quant_conv.weight")}});
}

KlDecoder::KlDecoder(const Config& config, WeightList& list) {
  declare_statistics(config, list);
  config.require("act_fn", R"("silu")");
  config.require("out_channels", "3");
  config.require_each("up_block_types", R"("UpDecoderBlock2D")");
  const int groups = config.integer("norm_num_groups", 1, op::kMaxGroupNormChannels, 32);
  const std::vector<int> widths = read_widths(config, groups);
  const int resnets = config.integer("layers_per_block", 1, 16, is_folded(config) ? 2 : 1) + 1;

  list.allow_prefixes({"first_stage_model.", "vae."});
  list.add_naming(original_naming(widths.size()));
  list.ignore("encoder.");
  list.ignore("quant_conv.");
  if (config.flag("use_post_quant_conv", true)) {
    list.pointwise(post_quant_, {"post_quant_conv"}, {channels_}, channels_);
  }
  int width = widths[0];
  list.convolution(conv_in_, "decoder.conv_in", width, channels_);
  declare_middle(config, width, groups, list);
  stages_.resize(widths.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    const std::string name = fmt::format("decoder.up_blocks.{}.", i);
    stages_[i].resnets.resize(resnets);
    for (int j = 0; j < resnets; ++j) {
      stages_[i].resnets[j].declare(list, fmt::format("{}resnets.{}.", name, j), width, widths[i],
                                    groups);
      width = widths[i];
    }
    if (i + 1 == stages_.size()) break;
    list.convolution(stages_[i].upsampler, name + "upsamplers.0.conv", width, width, true);
  }
  norm_out_.declare(list, "decoder.conv_norm_out", width, groups);
  list.convolution(conv_out_, "decoder.conv_out", 3, width);
}

void KlDecoder::declare_statistics(const Config& config, WeightList& list) {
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
  list.host_table(means_, "bn.running_mean", {latent_channels()});
  list.host_table(variances_, "bn.running_var", {latent_channels()});
  list.ignore("bn.num_batches_tracked");
}

void KlDecoder::declare_middle(const Config& config, int width, int groups, WeightList& list) {
  middle_[0].declare(list, "decoder.mid_block.resnets.0.", width, width, groups);
  if (config.flag("mid_block_add_attention", true)) {
    const std::string name = "decoder.mid_block.attentions.0.";
    attention_.emplace().norm.declare(list, name + "group_norm", width, groups);
    list.linear(attention_->qkv, {name + "to_q", name + "to_k", name + "to_v"},
                {width, width, width}, width);
    list.linear(attention_->out, {name + "to_out.0"}, {width}, width);
  }
  middle_[1].declare(list, "decoder.mid_block.resnets.1.", width, width, groups);
}

Buffer KlDecoder::upload(Context& context, std::span<const float> latent, Grid grid) const {
  std::vector<float> scales(latent_channels(), scale_);
  std::vector<float> shifts(latent_channels(), shift_);
  if (fold_ > 1 && !context.is_rehearsal()) {
    means_.read_floats(0, shifts);
    variances_.read_floats(0, scales);
    for (float& scale : scales) scale = std::sqrt(scale + variance_eps_);
  }
  const int bits = fold_ - 1;
  return vae::upload_image(context, conv_in_.weight.type, {grid.width * fold_, grid.height * fold_},
                           channels_, [&](int channel, int x, int y) {
                             const int from = (channel * fold_ + (y & bits)) * fold_ + (x & bits);
                             const int64_t row = int64_t{from} * grid.height + (y >> bits);
                             return latent[row * grid.width + (x >> bits)] * scales[from] +
                                    shifts[from];
                           });
}

// Each stage begins with the upsampler of the one before.
Buffer KlDecoder::run_stages(Context& context, size_t first, size_t end, Buffer x, Grid& grid,
                             vae::Strip* strip) const {
  for (size_t i = first; i < end; ++i) {
    if (i > 0) {
      Buffer larger = context.make(x.type, 4 * x.rows, x.cols);
      context.run(
          op::Convolution{x, grid, stages_[i - 1].upsampler.affine(), /*upsample=*/true, larger});
      x = std::move(larger);
      grid = {2 * grid.width, 2 * grid.height};
    }
    for (const vae::Resnet& resnet : stages_[i].resnets)
      x = resnet.run(context, std::move(x), grid, strip);
  }
  return x;
}

Buffer KlDecoder::decode(Context& context, std::span<const float> latent, Grid grid,
                         int strips) const {
  Buffer x = upload(context, latent, grid);
  const DType type = x.type;
  grid = {grid.width * fold_, grid.height * fold_};
  if (!post_quant_.weight.empty()) x = project(context, std::move(x), post_quant_, type);
  x = vae::convolve(context, x, grid, conv_in_);
  x = middle_[0].run(context, std::move(x), grid);
  if (attention_) attention_->run(context, x, strips);
  x = middle_[1].run(context, std::move(x), grid);
  // Only the last two stages are large.
  const size_t split = std::max<size_t>(stages_.size(), 3) - 2;
  x = run_stages(context, 0, split, std::move(x), grid, nullptr);

  const auto finish = [&](Buffer y, Grid part, vae::Strip* strip) {
    y = run_stages(context, split, stages_.size(), std::move(y), part, strip);
    norm_out_.run(context, y, y, strip);
    return vae::convolve(context, y, part, conv_out_, DType::kF32);
  };
  if (strips == 1) return finish(std::move(x), grid, nullptr);
  int reach = 1;
  for (size_t i = split; i < stages_.size(); ++i)
    reach = vae::before_upsampling(reach + vae::Resnet::kReach * stages_[i].resnets.size());
  return vae::decode_in_strips(context, grid, strips, reach, [&](vae::Strip& strip) {
    return finish(map(context, strip.of(x), op::Function::kIdentity, type), strip.grid(), &strip);
  });
}

}  // namespace linocut
