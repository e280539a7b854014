#include "models/vae/kl_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/layers.h"

namespace linocut {
namespace {

constexpr float kNormEps = 1e-6F;
constexpr int64_t kScoresAtOnce = 96 << 20;

std::vector<int> read_widths(const Config& config, int groups) {
  std::vector<int> widths = config.integers("block_out_channels", 1, op::kMaxGroupNormChannels);
  const auto fits = [&](int width) {
    return width % groups == 0 && width % op::kWidthMultiple == 0;
  };
  if (widths.size() > 6 || !std::all_of(widths.begin(), widths.end(), fits)) {
    config.refuse("block_out_channels", "up to six multiples of 8 and of norm_num_groups");
  }
  std::reverse(widths.begin(), widths.end());
  return widths;
}

Buffer convolve(Context& context, const Tensor& x, Grid grid, const Layer& layer,
                DType type = DType::kBf16, bool upsample = false) {
  Buffer out = context.make(type, x.rows * (upsample ? 4 : 1), layer.bias.cols);
  context.run(op::Convolution{x, grid, layer, upsample, out});
  return out;
}

}  // namespace

KlDecoder::KlDecoder(const Config& config, WeightList& list) {
  config.require("_class_name", R"("AutoencoderKL")");
  config.require("act_fn", R"("silu")");
  config.require("out_channels", "3");
  config.require_each("up_block_types", R"("UpDecoderBlock2D")");
  latent_channels_ = config.integer("latent_channels", 1, 256, 4);
  groups_ = config.integer("norm_num_groups", 1, op::kMaxGroupNormChannels, 32);
  scale_ = config.positive("scaling_factor", 0.18215);
  shift_ = config.number("shift_factor", 0);
  const std::vector<int> widths = read_widths(config, groups_);
  const int resnets = config.integer("layers_per_block", 1, 16, 1) + 1;

  list.ignore("encoder.");
  list.ignore("quant_conv.");
  if (config.flag("use_post_quant_conv", true)) {
    list.convolution(post_quant_, "post_quant_conv", latent_channels_, latent_channels_, 1);
  }
  int width = widths[0];
  list.convolution(conv_in_, "decoder.conv_in", width, latent_channels_, 3);
  declare(middle_[0], "decoder.mid_block.resnets.0.", width, width, list);
  if (config.flag("mid_block_add_attention", true)) {
    declare(attention_.emplace(), "decoder.mid_block.attentions.0.", width, list);
  }
  declare(middle_[1], "decoder.mid_block.resnets.1.", width, width, list);
  stages_.resize(widths.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    const std::string name = fmt::format("decoder.up_blocks.{}.", i);
    stages_[i].resnets.resize(resnets);
    for (int j = 0; j < resnets; ++j) {
      declare(stages_[i].resnets[j], fmt::format("{}resnets.{}.", name, j), width, widths[i], list);
      width = widths[i];
    }
    if (i + 1 == stages_.size()) break;
    list.convolution(stages_[i].upsampler, name + "upsamplers.0.conv", width, width, 3, true);
  }
  declare(norm_out_, "decoder.conv_norm_out", width, list);
  list.convolution(conv_out_, "decoder.conv_out", 3, width, 3);
}

void KlDecoder::declare(Norm& norm, const std::string& name, int width, WeightList& list) {
  list.vector(norm.gain, name + ".weight", {width});
  list.vector(norm.bias, name + ".bias", {width});
}

void KlDecoder::declare(Resnet& resnet, const std::string& name, int in, int out,
                        WeightList& list) {
  declare(resnet.norm1, name + "norm1", in, list);
  list.convolution(resnet.conv1, name + "conv1", out, in, 3);
  declare(resnet.norm2, name + "norm2", out, list);
  list.convolution(resnet.conv2, name + "conv2", out, out, 3);
  if (in != out) list.convolution(resnet.shortcut, name + "conv_shortcut", out, in, 1);
}

void KlDecoder::declare(Attention& attention, const std::string& name, int width,
                        WeightList& list) {
  declare(attention.norm, name + "group_norm", width, list);
  list.linear(attention.queries_keys, {name + "to_q", name + "to_k"}, {width, width}, width);
  list.linear(attention.values, {name + "to_v"}, {width}, width);
  list.linear(attention.out, {name + "to_out.0"}, {width}, width);
}

void KlDecoder::normalize(Context& context, const Norm& norm, const Tensor& x, const Tensor& out,
                          bool silu) const {
  context.run(op::GroupNorm{x, groups_, kNormEps, norm.gain, norm.bias, silu, out});
}

Buffer KlDecoder::run(Context& context, const Resnet& resnet, Buffer x, Grid grid) const {
  // Where the shortcut no longer needs x, the norm works in place. That is the decoder's peak.
  Buffer y = context.make(x.rows, resnet.conv1.bias.cols);
  if (resnet.shortcut.weight.empty()) {
    normalize(context, resnet.norm1, x, y);
  } else {
    context.run(op::Linear{.x = x, .layer = resnet.shortcut, .out = y});
    std::swap(x, y);
    normalize(context, resnet.norm1, y, y);
  }
  y = convolve(context, y, grid, resnet.conv1);
  normalize(context, resnet.norm2, y, y);
  context.run(
      op::Convolution{.x = y, .grid = grid, .layer = resnet.conv2, .out = x, .residual = x});
  return x;
}

// One head of the full width, which is too wide for op::Attention, so it is spelt out in products.
void KlDecoder::attend(Context& context, const Attention& attention, const Tensor& x) const {
  const int64_t pixels = x.rows;
  const int64_t width = x.cols;
  Buffer y = context.make(pixels, width);
  normalize(context, attention.norm, x, y, /*silu=*/false);
  // Values come out transposed, as the weight of the second product. Softmax weights add up to
  // one, so their bias can wait until then.
  const Buffer values = context.make(width, pixels);
  context.run(op::Linear{.x = attention.values.weight, .layer = {y}, .out = values});
  const Buffer queries_keys = project(context, std::move(y), attention.queries_keys);

  const Buffer mixed = context.make(pixels, width);
  const int64_t together = ceil_div(kScoresAtOnce, pixels);
  for (int64_t first = 0; first < pixels; first += together) {
    const int64_t rows = std::min(together, pixels - first);
    const Buffer scores = context.make(DType::kF32, rows, pixels);
    const Buffer weights = context.make(rows, pixels);
    context.run(op::Linear{.x = queries_keys.slice_rows(first, rows).slice_cols(0, width),
                           .layer = {queries_keys.slice_cols(width, width)},
                           .out = scores});
    context.run(op::Softmax{scores, 1 / std::sqrt(static_cast<float>(width)), weights});
    context.run(
        op::Linear{weights, {values, attention.values.bias}, mixed.slice_rows(first, rows)});
  }
  context.run(op::Linear{.x = mixed, .layer = attention.out, .out = x, .residual = x});
}

Buffer KlDecoder::decode(Context& context, std::span<const float> latent, Grid grid) const {
  Buffer x = context.upload(
      DType::kBf16, grid.cells(), latent_channels_, [&](int64_t pixel, std::span<float> to) {
        for (int channel = 0; channel < latent_channels_; ++channel) {
          to[channel] = latent[channel * grid.cells() + pixel] / scale_ + shift_;
        }
      });
  if (!post_quant_.weight.empty()) x = project(context, std::move(x), post_quant_);
  x = convolve(context, x, grid, conv_in_);
  x = run(context, middle_[0], std::move(x), grid);
  if (attention_) attend(context, *attention_, x);
  x = run(context, middle_[1], std::move(x), grid);
  for (const Stage& stage : stages_) {
    for (const Resnet& resnet : stage.resnets) x = run(context, resnet, std::move(x), grid);
    if (stage.upsampler.weight.empty()) continue;
    x = convolve(context, x, grid, stage.upsampler, DType::kBf16, /*upsample=*/true);
    grid = {2 * grid.width, 2 * grid.height};
  }
  normalize(context, norm_out_, x, x);
  return convolve(context, x, grid, conv_out_, DType::kF32);
}

}  // namespace linocut
