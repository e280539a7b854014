#include "models/vae/kl_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/vae/descent.h"
#include "models/vae/kl.h"

namespace linocut {
namespace {

class KlEncoder final : public LatentEncoder {
 public:
  KlEncoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& host);

  Posterior encode(Context& context, const Image& image, int strips) const override;

 private:
  kl::Space space_;
  vae::Descent net_;
};

std::optional<Config> KlEncoder::infer(const Shapes& shapes, const Config& host) {
  constexpr const char* kNorm =
      "encoder.down_blocks.{0}.resnets.0.norm2.weight|encoder.down.{0}.block.0.norm2.weight";
  std::vector<int64_t> widths(shapes.count(kNorm));
  if (widths.empty()) return {};
  for (size_t i = 0; i < widths.size(); ++i) widths[i] = shapes.size(fmt::format(kNorm, i));
  return host.resized({{"use_quant_conv", shapes.has("quant_conv.weight")}})
      .resized({{"block_out_channels", widths}});
}

KlEncoder::KlEncoder(const Config& config, WeightList& list) : space_(config, list) {
  config.require("in_channels", "3");
  config.require_each("down_block_types", R"("DownEncoderBlock2D")");
  const int groups = config.integer("norm_num_groups", 1, op::kMaxGroupNormChannels, 32);
  const std::vector<int> widths = kl::read_widths(config, "block_out_channels", groups);
  const int resnets = config.integer("layers_per_block", 1, 16, kl::is_folded(config) ? 2 : 1);
  kl::allow_original_names(list, widths.size());
  list.confine_to("encoder.");

  int width = widths[0];
  list.convolution(net_.conv_in, "encoder.conv_in", width, net_.colours);
  net_.stages.resize(widths.size());
  for (size_t i = 0; i < widths.size(); ++i) {
    vae::Descent::Stage& stage = net_.stages[i];
    const std::string name = fmt::format("encoder.down_blocks.{}.", i);
    stage.resnets.resize(resnets);
    for (int j = 0; j < resnets; ++j)
      stage.resnets[j].declare(list, fmt::format("{}resnets.{}.", name, j),
                               std::exchange(width, widths[i]), widths[i], groups);
    if (i + 1 < widths.size())
      list.convolution(stage.downsampler, name + "downsamplers.0.conv", width, width);
  }
  kl::declare(net_.middle, config, "encoder.mid_block.", width, groups, list);
  net_.norm_out.declare(list, "encoder.conv_norm_out", width, groups);
  const int moments = 2 * space_.channels();
  list.convolution(net_.conv_out, "encoder.conv_out", moments, width);
  if (config.flag("use_quant_conv", false))
    list.pointwise(net_.quant, {"quant_conv"}, {moments}, moments);
}

// Pipelines take a sample of the plain latent, and the mean of the folded one.
Posterior KlEncoder::encode(Context& context, const Image& image, int strips) const {
  const std::vector<float> moments = net_.run(context, image, strips);
  const int channels = space_.channels();
  const int width = image.width >> (net_.stages.size() - 1);
  const Grid grid{width / space_.fold(),
                  (image.height >> (net_.stages.size() - 1)) / space_.fold()};
  const auto [scales, shifts] = space_.scaling(context);
  Posterior found{std::vector<float>(moments.size() / 2),
                  std::vector<float>(space_.fold() == 1 ? moments.size() / 2 : 0)};
  for (int cell = 0; cell < std::ssize(moments) / (2 * channels); ++cell) {
    const float* own = &moments[int64_t{cell} * 2 * channels];
    for (int channel = 0; channel < channels; ++channel) {
      const auto [to, within] = space_.place_of(channel, cell % width, cell / width, grid);
      const int64_t at = to * grid.cells() + within;
      found.mean[at] = (own[channel] - shifts[to]) / scales[to];
      if (!found.deviation.empty())
        found.deviation[at] =
            std::exp(std::clamp(own[channels + channel], -30.0F, 20.0F) / 2) / scales[to];
    }
  }
  return found;
}

}  // namespace

Part kl_encoder() { return part<KlEncoder>(""); }

}  // namespace linocut
