#include "models/qwen_image/encoder.h"

#include <fmt/format.h>

#include "models/qwen_image/wan.h"
#include "models/vae/descent.h"

namespace linocut::qwen_image {
namespace {

class Encoder final : public LatentEncoder {
 public:
  Encoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& host) {
    return shapes.has("encoder.norm_out.gamma|encoder.head.0.gamma") ? std::optional(host)
                                                                     : std::nullopt;
  }

  Posterior encode(Context& context, const Image& image, int strips) const override;

 private:
  Statistics statistics_;
  vae::Descent net_;
};

Encoder::Encoder(const Config& config, WeightList& list) : statistics_(config) {
  const std::vector<int> widths = read_widths(config, read_width(config, "base_dim", 512, 96));
  const int resnets = config.integer("num_res_blocks", 1, 16, 2);
  list.add_naming(wan_naming("down", resnets));
  list.confine_to("encoder.");

  int width = widths[0];
  net_.colours = config.integer("in_channels", 3, 4, 4);
  list.convolution(net_.conv_in, "encoder.conv_in", width, net_.colours);
  net_.stages.resize(widths.size());
  for (size_t i = 0; i < widths.size(); ++i) {
    vae::Descent::Stage& stage = net_.stages[i];
    const std::string name = fmt::format("encoder.down_blocks.{}.", i);
    stage.phases = i + 1 < widths.size() ? read_phases(config, i) : 1;
    if (width * stage.phases % widths[i] != 0)
      config.refuse("dim_mult", "factors that each divide four times the one before");
    stage.resnets.resize(resnets);
    for (int j = 0; j < resnets; ++j)
      stage.resnets[j].declare(list, fmt::format("{}resnets.{}.", name, j),
                               std::exchange(width, widths[i]), widths[i], vae::kByPixel);
    if (i + 1 == widths.size()) break;
    list.convolution(stage.downsampler, name + "downsampler.resample.1", width, width);
    list.ignore(name + "downsampler.time_conv.");
  }
  declare(net_.middle, "encoder.mid_block.", width, list);
  net_.norm_out.declare(list, "encoder.norm_out", width, vae::kByPixel);
  const int moments = 2 * statistics_.channels();
  list.convolution(net_.conv_out, "encoder.conv_out", moments, width);
  list.pointwise(net_.quant, {"quant_conv"}, {moments}, moments);
}

Posterior Encoder::encode(Context& context, const Image& image, int strips) const {
  return vae::means_of(
      net_.run(context, image, strips), statistics_.channels(), [&](int channel, float mean) {
        return (mean - statistics_.means[channel]) / statistics_.deviations[channel];
      });
}

}  // namespace

Part latent_encoder() { return part<Encoder>(""); }

}  // namespace linocut::qwen_image
