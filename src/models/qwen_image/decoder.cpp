#include "models/qwen_image/decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "models/layers.h"

namespace linocut::qwen_image {

// Its latent's means and deviations are in no tensor, so no other size can be told.
std::optional<Config> Decoder::infer(const Shapes& shapes, const Config& usual) {
  if (!shapes.has("decoder.norm_out.gamma|decoder.head.0.gamma")) return {};
  return usual;
}

Decoder::Decoder(const Config& config, WeightList& list) : statistics_(config) {
  const int channels = statistics_.channels();
  std::vector<int> widths = read_widths(
      config,
      read_width(config, config.has("decoder_base_dim") ? "decoder_base_dim" : "base_dim", 512));
  std::ranges::reverse(widths);
  const int width = widths[0];

  list.ignore("encoder.");
  list.ignore("quant_conv.");
  list.pointwise(post_quant_, {"post_quant_conv"}, {channels}, channels);
  list.convolution(conv_in_, "decoder.conv_in", width, channels);
  declare(middle_, "decoder.mid_block.", width, list);
  declare_stages(config, widths, list);
  norm_out_.declare(list, "decoder.norm_out", widths.back(), vae::kByPixel);
  list.convolution(conv_out_, "decoder.conv_out", config.integer("out_channels", 3, 4, 4),
                   widths.back());
}

void Decoder::declare_stages(const Config& config, const std::vector<int>& widths,
                             WeightList& list) {
  const size_t doublings = widths.size() - 1;
  const int resnets = config.integer("num_res_blocks", 1, 16, 2) + 1;
  list.add_naming(wan_naming("up", resnets));
  stages_.resize(widths.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    Stage& stage = stages_[i];
    const std::string name = fmt::format("decoder.up_blocks.{}.", i);
    const int inputs = widths[i > 0 ? i - 1 : 0];
    stage.resnets.resize(resnets);
    for (int j = 0; j < resnets; ++j) {
      stage.resnets[j].declare(list, fmt::format("{}resnets.{}.", name, j),
                               j == 0 ? inputs : widths[i], widths[i], vae::kByPixel);
    }
    if (i == doublings) break;
    stage.phases = read_phases(config, doublings - 1 - i);
    if (widths[i] * stage.phases % inputs != 0) {
      config.refuse("dim_mult", "factors that each divide four times the one before");
    }
    list.convolution(stage.upsampler, name + "upsampler.resample.1", widths[i], widths[i], true);
    list.ignore(name + "upsampler.time_conv.");
  }
}

Buffer Decoder::run(Context& context, const Stage& stage, Buffer x, Grid& grid) {
  Buffer larger;
  if (stage.phases > 0) {
    larger = context.make(4 * x.rows, stage.upsampler.bias.cols);
    context.run(op::Spread{x, grid, stage.phases, larger});
  }
  for (const vae::Resnet& resnet : stage.resnets) x = resnet.run(context, std::move(x), grid);
  if (larger.empty()) return x;
  context.run(op::Convolution{x, grid, stage.upsampler.affine(), op::Resampling::kUp, larger,
                              /*accumulate=*/true});
  x.release();
  grid = {2 * grid.width, 2 * grid.height};
  return larger;
}

Buffer Decoder::decode(Context& context, std::span<const float> latent, Grid grid,
                       int strips) const {
  Buffer x = vae::upload_image(context, DType::kBf16, grid, latent_channels(),
                               [&](int channel, int x, int y) {
                                 return latent[channel * grid.cells() + y * grid.width + x] *
                                            statistics_.deviations[channel] +
                                        statistics_.means[channel];
                               });
  x = project(context, std::move(x), post_quant_);
  x = vae::convolve(context, x, grid, conv_in_);
  x = middle_.run(context, std::move(x), grid, strips);

  const std::span large = std::span(stages_).last(3);
  for (const Stage& stage : std::span(stages_).first(stages_.size() - large.size()))
    x = run(context, stage, std::move(x), grid);

  const auto finish = [&](Buffer y, Grid part) {
    for (const Stage& stage : large) y = run(context, stage, std::move(y), part);
    norm_out_.run(context, y, y);
    return vae::convolve(context, y, part, conv_out_, DType::kF32);
  };
  if (strips == 1) return finish(std::move(x), grid);
  const int of_a_stage = vae::Resnet::kReach * large[0].resnets.size();
  int reach = 1 + of_a_stage;
  for (size_t i = 1; i < large.size(); ++i) reach = vae::before_upsampling(reach) + of_a_stage;
  return vae::in_strips(context, grid, strips, reach, [&](vae::Strip& strip) {
    return finish(map(context, strip.of(x), op::Function::kIdentity), strip.grid());
  });
}

}  // namespace linocut::qwen_image
