#include "models/vae/descent.h"

#include "models/layers.h"
#include "models/pixels.h"

namespace linocut::vae {
namespace {

Buffer descend(Context& context, std::span<const Descent::Stage> stages, Buffer x, Grid& grid,
               Strip* strip) {
  for (const auto& [resnets, downsampler, phases] : stages) {
    const bool halves = !downsampler.weight.empty();
    const auto make_result = [&] {
      return context.make(x.type, x.rows / (halves ? 4 : 1), resnets[0].conv2.bias.cols);
    };
    Buffer result;
    if (phases > 0) {
      result = make_result();
      context.run(op::Condense{x, grid, phases, result});
    }
    for (const Resnet& resnet : resnets) x = resnet.run(context, std::move(x), grid, strip);
    if (!halves) {
      if (phases > 0) context.run(op::Map{.x = x, .out = x, .bias = result});
      continue;
    }
    if (phases == 0) result = make_result();
    context.run(op::Convolution{x, grid, downsampler.affine(), op::Resampling::kDown, result,
                                /*accumulate=*/phases > 0});
    x = std::move(result);
    grid = {grid.width / 2, grid.height / 2};
  }
  return x;
}

}  // namespace

std::vector<float> Descent::run(Context& context, const Image& image, int strips) const {
  // Only the first two stages are large.
  const std::span large = std::span(stages).first(std::min<size_t>(stages.size() - 1, 2));
  const int factor = 1 << large.size();
  Grid grid{image.width / factor, image.height / factor};
  const auto begin = [&](Strip* strip) {
    Grid part{image.width, strip != nullptr ? strip->grid().height * factor : image.height};
    Buffer x = context.make(conv_in.weight.type, part.cells(), colours);
    upload_pixels(context, image,
                  strip != nullptr ? int64_t{strip->first_row()} * factor * image.width : 0, x);
    x = convolve(context, x, part, conv_in);
    return descend(context, large, std::move(x), part, strip);
  };
  int reach = 0;
  for (const Stage& stage : large) reach = 2 * reach + 1 + Resnet::kReach * stage.resnets.size();
  Buffer x = strips == 1 ? begin(nullptr)
                         : in_strips(context, grid, strips, ceil_div(reach + 1, factor),
                                     [&](Strip& strip) { return begin(&strip); });

  x = descend(context, std::span(stages).subspan(large.size()), std::move(x), grid, nullptr);
  x = middle.run(context, std::move(x), grid, strips);
  norm_out.run(context, x, x);
  x = convolve(context, x, grid, conv_out, quant.weight.empty() ? DType::kF32 : x.type);
  if (!quant.weight.empty()) x = project(context, std::move(x), quant, DType::kF32);
  return context.download_floats(x);
}

}  // namespace linocut::vae
