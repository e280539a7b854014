#include "models/mage_flow/encoder.h"

#include <fmt/format.h>

#include "models/mage_flow/pixel_network.h"
#include "models/mage_flow/trunk.h"
#include "models/pixels.h"
#include "models/vae/descent.h"

namespace linocut::mage_flow {
namespace {

// A denoiser too, run once at time 0 on a latent of zeros. It is small from its first layer on, so
// it needs no strips.
class Encoder final : public LatentEncoder {
 public:
  Encoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& host);

  Posterior encode(Context& context, const Image& image, int strips) const override;

 private:
  static constexpr int kSide = PixelNetwork::kCellSide;

  struct Head {
    Adaptation mixing, mlp;
    ConvBlock block;
  };

  Layer patches_;
  std::vector<Head> heads_;
  Layer down_;
  Tensor of_zeros_;
  Layer fuse_;
  Trunk trunk_;
  op::Norm norm_out_;
  Layer out_;
};

std::optional<Config> Encoder::infer(const Shapes& shapes, const Config& host) {
  if (!shapes.has("dconv_encoder.proj_down.weight")) return {};
  return host.resized(
      {{"head_size", shapes.size("dconv_encoder.proj_down.weight", 1)},
       {"num_head_blocks", shapes.count("dconv_encoder.head_blocks.{0}.conv1.weight")},
       {"encoder_size", shapes.size("dconv_encoder.proj_down.weight")},
       {"num_encoder_blocks", shapes.count("dconv_encoder.blocks.{0}.conv1.weight")}});
}

Encoder::Encoder(const Config& config, WeightList& list)
    : heads_(config.integer("num_head_blocks", 0, 256, 2)) {
  const std::string name = "student.dconv_encoder.";
  const int head_width = read_width(config, "head_size", 4096, 768);
  const int width = read_width(config, "encoder_size", 4096, 384);
  list.confine_to(name);
  list.patch_embedding(patches_, name + "patch_cond_embed", head_width, {3, kSide, kSide});
  for (size_t i = 0; i < heads_.size(); ++i) {
    const std::string block = fmt::format("{}head_blocks.{}.", name, i);
    declare_layer_norm(list, heads_[i].mixing.norm, block + "norm1", head_width, kVaeEps);
    declare_layer_norm(list, heads_[i].mlp.norm, block + "norm2", head_width, kVaeEps);
    heads_[i].block.declare(list, block, head_width);
  }
  list.pointwise(down_, {name + "proj_down"}, {width}, head_width);
  list.ignore(name + "z_proj.weight");
  list.vector(of_zeros_, name + "z_proj.bias", {width});
  list.pointwise(fuse_, {name + "fuse_proj"}, {width}, 2 * width);
  trunk_.declare(list, name, width, config.integer("num_encoder_blocks", 1, 256, 21));
  declare_layer_norm(list, norm_out_, name + "norm_out", width, kVaeEps);
  list.pointwise(out_, {name + "proj_out"}, {2 * read_width(config, "latent_channels", 256, 128)},
                 width);
}

Posterior Encoder::encode(Context& context, const Image& image, int /*strips*/) const {
  const Grid grid{image.width / kSide, image.height / kSide};
  Buffer x = project(context, upload_squares(context, image, kSide), patches_);
  for (const auto& [mixing, mlp, block] : heads_) block.run(context, mixing, mlp, x, grid);
  const int width = of_zeros_.cols;
  Buffer joined = context.make(x.rows, 2 * width);
  linear_into(context, x, down_, joined.slice_cols(0, width));
  context.run(op::Map{.x = of_zeros_.repeat_row(x.rows), .out = joined.slice_cols(width, width)});
  x = project(context, std::move(joined), fuse_);
  trunk_.run(context, x, grid);
  x = linear(context, input_for(context, out_, {.x = x, .norm = norm_out_}), out_, DType::kF32);
  return vae::means_of(context.download_floats(x), x.cols / 2,
                       [](int /*channel*/, float mean) { return mean; });
}

}  // namespace

Part latent_encoder() { return part<Encoder>(""); }

}  // namespace linocut::mage_flow
