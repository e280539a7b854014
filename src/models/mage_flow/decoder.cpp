#include "models/mage_flow/decoder.h"

#include <fmt/format.h>

#include "models/layers.h"

namespace linocut::mage_flow {
namespace {

constexpr int kGroups = 32;
constexpr int kWindowSide = 32;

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
      width_(read_width(config, "hidden_size", op::kMaxGroupNormChannels, 384)) {
  config.require("_class_name", R"("MageVAE")");
  config.require("downsample_factor", "16");
  if (width_ % kGroups != 0) config.refuse("hidden_size", "a multiple of 32");
  list.allow_prefixes({"pipeline."});
  for (const char* unused :
       {"student.", "y_embedder.encoder.", "y_embedder.bottleneck.", "s_embedder.proj1."}) {
    list.ignore(unused);
  }
  declare_condition(list);
  const int count = config.integer("num_cond_blocks", 1, 256, 21);
  list.pointwise(embedder_, {"s_embedder.proj2"}, {width_}, channels_ + width_);
  trunk_.declare(list, "", width_, count);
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

Buffer Decoder::decode(Context& context, std::span<const float> latent, Grid grid,
                       int strips) const {
  const Buffer condition = read_condition(context, latent, grid);
  // The embedder's first inputs come from the black image, and are zero.
  const Buffer x = project(context, Buffer(Tensor(condition)),
                           {embedder_.weight.slice_cols(channels_, width_), embedder_.bias});
  trunk_.run(context, x, grid);
  if (strips == 1) return pixels_.run(context, condition, x, grid);
  return vae::in_strips(context, grid, strips, /*reach=*/0, [&](vae::Strip& strip) {
    return pixels_.run(context, strip.of(condition), strip.of(x), strip.grid());
  });
}

}  // namespace linocut::mage_flow
