#include "models/mage_flow/decoder.h"

#include <fmt/format.h>

#include "models/layers.h"

namespace linocut::mage_flow {
namespace {

using op::Function;

constexpr float kDecoderEps = 1e-6F;
constexpr int kGroups = 32;
constexpr int kWindowSide = 32;
constexpr int kDecoderMlpRatio = 4;

}  // namespace

std::optional<Config> Decoder::infer(const Shapes& shapes, const Config& usual) {
  if (!shapes.has("y_embedder_x.weight")) return {};
  const int64_t width = shapes.size("s_embedder.proj2.weight");
  const int64_t blocks = shapes.count("pipeline.blocks.{0}.conv1.weight");
  return usual.resized(
      {{"hidden_size", width},
       {"latent_channels", shapes.size("y_embedder.decoder.conv_in.weight", 1)},
       {"hidden_size_x", shapes.size("final_layer.norm.weight")},
       {"num_cond_blocks", blocks},
       {"num_blocks", blocks + shapes.count("dec_net.res_blocks.{0}.in_ln.weight")}});
}

// The published config holds no sizes. These keys are those of the reference's constructor.
Decoder::Decoder(const Config& config, WeightList& list)
    : channels_(read_width(config, "latent_channels", 256, 128)),
      width_(read_width(config, "hidden_size", op::kMaxGroupNormChannels, 384)),
      blocks_(config.integer("num_cond_blocks", 1, 256, 21)) {
  config.require("_class_name", R"("MageVAE")");
  config.require("downsample_factor", "16");
  if (width_ % kGroups != 0) config.refuse("hidden_size", "a multiple of 32");
  list.allow_prefixes({"pipeline."});
  for (const char* unused :
       {"student.", "y_embedder.encoder.", "y_embedder.bottleneck.", "s_embedder.proj1."}) {
    list.ignore(unused);
  }
  declare_condition(list);
  declare_blocks(list);
  const int count = blocks_.size();
  pixels_.declare(list, width_, read_width(config, "hidden_size_x", 256, 32),
                  config.integer("num_blocks", count, count + 256, 24) - count);
}

void Decoder::declare_condition(WeightList& list) {
  const std::string name = "y_embedder.decoder.";
  list.convolution(conv_in_, name + "conv_in", width_, channels_);
  for (int i = 0; i < 5; ++i) {
    const std::string block = fmt::format("{}block.{}.", name, i);
    if (i % 2 == 0) {
      resnets_[i / 2].declare(list, block, width_, width_, kGroups);
      continue;
    }
    vae::Attention& attention = attentions_[i / 2];
    attention.norm.declare(list, block + "norm", width_, kGroups);
    list.pointwise(attention.qkv, {block + "q", block + "k", block + "v"}, {width_, width_, width_},
                   width_);
    list.pointwise(attention.out, {block + "proj_out"}, {width_}, width_);
  }
  norm_out_.declare(list, name + "norm_out", width_, kGroups);
  list.convolution(conv_out_, name + "conv_out", width_, width_);
}

void Decoder::declare_blocks(WeightList& list) {
  time_.declare(list, "t_embedder.mlp.0", "t_embedder.mlp.2", width_, width_);
  list.pointwise(embedder_, {"s_embedder.proj2"}, {width_}, channels_ + width_);
  WeightList::Names modulations;
  for (size_t i = 0; i < blocks_.size(); ++i) {
    Block& block = blocks_[i];
    const std::string name = fmt::format("blocks.{}.", i);
    list.pointwise(block.in, {name + "conv1"}, {width_}, width_);
    list.vector(block.filters, name + "conv2.weight", {width_, 1, 3, 3});
    list.vector(block.filter_bias, name + "conv2.bias", {width_});
    list.pointwise(block.channel_attention, {name + "ca.1"}, {width_}, width_);
    list.pointwise(block.out, {name + "conv3"}, {width_}, width_);
    list.pointwise(block.up, {name + "conv4"}, {kDecoderMlpRatio * width_}, width_);
    list.pointwise(block.down, {name + "conv5"}, {width_}, kDecoderMlpRatio * width_);
    modulations.push_back(name + "adaLN_modulation.1");
  }
  list.linear(modulation_, modulations,
              Shape(modulations.size(), 2 * ShiftScaleGate::kParts * width_), width_);
}

Buffer Decoder::read_condition(Context& context, std::span<const float> latent, Grid grid) const {
  Buffer x =
      vae::upload_image(context, DType::kBf16, grid, channels_, [&](int channel, int x, int y) {
        return latent[channel * grid.cells() + y * grid.width + x];
      });
  x = resnets_[0].run(context, vae::convolve(context, x, grid, conv_in_), grid);
  for (int i = 0; i < 2; ++i) {
    attentions_[i].run(context, x, grid, kWindowSide);
    x = resnets_[i + 1].run(context, std::move(x), grid);
  }
  norm_out_.run(context, x, x);
  return vae::convolve(context, x, grid, conv_out_);
}

void Decoder::run(Context& context, const Block& block, const Adaptation& mixing,
                  const Adaptation& mlp, const Tensor& x, Grid grid) {
  Buffer y = linear(context, input_for(context, block.in, {.x = x, .norm = mixing.norm}), block.in);
  Buffer filtered = context.make(y.rows, y.cols);
  context.run(op::DepthwiseConvolution{
      y, grid, {3, 3}, {1, 1}, block.filters, block.filter_bias, Function::kGelu, filtered});
  const Buffer mean = context.make(DType::kF32, 1, y.cols);
  context.run(op::MeanRow{filtered, mean});
  const Buffer weights = modulate(context, mean, Function::kIdentity, block.channel_attention);
  context.run(op::Map{weights.repeat_row(y.rows), Function::kSigmoid, filtered, filtered});
  add_projection(context, std::move(filtered), block.out, x, mixing.gate);

  y = linear(context, input_for(context, block.up, {.x = x, .norm = mlp.norm}), block.up);
  context.run(op::Map{.x = y, .function = Function::kGelu, .out = y});
  add_projection(context, std::move(y), block.down, x, mlp.gate);
}

Buffer Decoder::decode(Context& context, std::span<const float> latent, Grid grid,
                       int strips) const {
  const Buffer condition = read_condition(context, latent, grid);
  const double zero[] = {0};
  const ShiftScaleGate modulation(
      context, modulate(context, time_.embed(context, zero, 1), Function::kSilu, modulation_),
      width_, kDecoderEps);
  // The embedder's first inputs come from the black image, and are zero.
  const Buffer x = project(context, Buffer(Tensor(condition)),
                           {embedder_.weight.slice_cols(channels_, width_), embedder_.bias});
  for (size_t i = 0; i < blocks_.size(); ++i) {
    run(context, blocks_[i], modulation.at(0, 2 * i), modulation.at(0, 2 * i + 1), x, grid);
  }
  if (strips == 1) return pixels_.run(context, condition, x, grid);
  return vae::decode_in_strips(context, grid, strips, /*reach=*/0, [&](vae::Strip& strip) {
    return pixels_.run(context, strip.of(condition), strip.of(x), strip.grid());
  });
}

}  // namespace linocut::mage_flow
