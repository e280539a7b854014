#include "models/vae/kl_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/layers.h"

namespace linocut {
namespace {

const char* widths_key(const Config& config) {
  return config.has("decoder_block_out_channels") ? "decoder_block_out_channels"
                                                  : "block_out_channels";
}

}  // namespace

std::optional<Config> KlDecoder::infer(const Shapes& shapes, const Config& usual) {
  const int64_t stages = shapes.count(
      "decoder.up_blocks.{0}.resnets.0.norm2.weight|decoder.up.{0}.block.0.norm2.weight");
  if (stages == 0 || shapes.has("bn.running_mean") != kl::is_folded(usual)) return {};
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

KlDecoder::KlDecoder(const Config& config, WeightList& list) : space_(config, list) {
  config.require("act_fn", R"("silu")");
  config.require("out_channels", "3");
  config.require_each("up_block_types", R"("UpDecoderBlock2D")");
  const int groups = config.integer("norm_num_groups", 1, op::kMaxGroupNormChannels, 32);
  std::vector<int> widths = kl::read_widths(config, widths_key(config), groups);
  std::ranges::reverse(widths);
  const int resnets = config.integer("layers_per_block", 1, 16, kl::is_folded(config) ? 2 : 1) + 1;

  kl::allow_original_names(list, widths.size());
  list.ignore("encoder.");
  list.ignore("quant_conv.");
  if (config.flag("use_post_quant_conv", true)) {
    list.pointwise(post_quant_, {"post_quant_conv"}, {space_.channels()}, space_.channels());
  }
  int width = widths[0];
  list.convolution(conv_in_, "decoder.conv_in", width, space_.channels());
  kl::declare(middle_, config, "decoder.mid_block.", width, groups, list);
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

Buffer KlDecoder::upload(Context& context, std::span<const float> latent, Grid grid) const {
  const auto [scales, shifts] = space_.scaling(context);
  return vae::upload_image(
      context, conv_in_.weight.type, {grid.width * space_.fold(), grid.height * space_.fold()},
      space_.channels(), [&](int channel, int x, int y) {
        const auto [from, cell] = space_.place_of(channel, x, y, grid);
        return latent[from * grid.cells() + cell] * scales[from] + shifts[from];
      });
}

// Each stage begins with the upsampler of the one before.
Buffer KlDecoder::run_stages(Context& context, size_t first, size_t end, Buffer x, Grid& grid,
                             vae::Strip* strip) const {
  for (size_t i = first; i < end; ++i) {
    if (i > 0) {
      Buffer larger = context.make(x.type, 4 * x.rows, x.cols);
      context.run(
          op::Convolution{x, grid, stages_[i - 1].upsampler.affine(), op::Resampling::kUp, larger});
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
  grid = {grid.width * space_.fold(), grid.height * space_.fold()};
  if (!post_quant_.weight.empty()) x = project(context, std::move(x), post_quant_, type);
  x = vae::convolve(context, x, grid, conv_in_);
  x = middle_.run(context, std::move(x), grid, strips);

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
  return vae::in_strips(context, grid, strips, reach, [&](vae::Strip& strip) {
    return finish(map(context, strip.of(x), op::Function::kIdentity, type), strip.grid(), &strip);
  });
}

}  // namespace linocut
