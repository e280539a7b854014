#include "models/mage_flow/pixel_network.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "models/layers.h"

namespace linocut::mage_flow {
namespace {

using op::Function;

constexpr float kPixelEps = 1e-6F;
constexpr int kColours = 3;
constexpr int kBands = 8;

// Cosines over a pixel's place in its cell.
void write_position_code(int pixel, std::span<float> to) {
  constexpr int kSide = PixelNetwork::kCellSide;
  const auto band = [](int index) { return 1.0 * kBands * index / (kBands - 1); };
  const auto wave = [&](int index, int place) {
    return std::cos(std::numbers::pi * band(index) * place / (kSide - 1));
  };
  for (int i = 0; i < kBands; ++i) {
    for (int j = 0; j < kBands; ++j) {
      to[kBands * i + j] =
          wave(i, pixel % kSide) * wave(j, pixel / kSide) / (1 + band(i) * band(j));
    }
  }
}

}  // namespace

void PixelNetwork::declare(WeightList& list, int cell_width, int width, int blocks) {
  width_ = width;
  list.pointwise(content_, {"y_embedder_x"}, {kCellPixels * width}, cell_width);
  list.linear(style_, {"dec_net.cond_embed"}, {kCellPixels * width}, cell_width);
  list.linear(embedder_, {"x_embedder.embedder.0"}, {width}, kColours + width + kBands * kBands);
  list.linear(input_, {"dec_net.input_proj"}, {width}, width);
  blocks_.resize(blocks);
  for (int i = 0; i < blocks; ++i) {
    Block& block = blocks_[i];
    const std::string name = fmt::format("dec_net.res_blocks.{}.", i);
    list.vector(block.gain, name + "in_ln.weight", {width});
    list.vector(block.bias, name + "in_ln.bias", {width});
    list.linear(block.modulation, {name + "adaLN_modulation.1"}, {3 * width}, width);
    list.linear(block.in, {name + "mlp.0"}, {width}, width);
    list.linear(block.out, {name + "mlp.2"}, {width}, width);
  }
  list.vector(final_gain_, "final_layer.norm.weight", {width});
  list.linear(final_linear_, {"final_layer.linear"}, {kColours}, width);
}

// The layer's outputs go feature by feature. Reordering them is far less work than reordering its
// result.
Buffer PixelNetwork::spread_content(Context& context, const Tensor& content) const {
  const Buffer weight = context.make(content_.weight.rows, content_.weight.cols);
  const Buffer bias = context.make(DType::kF32, 1, weight.rows);
  const Grid stored{kCellPixels, width_};
  const Grid one_pixel{1, width_};
  context.run(op::Windows{content_.weight, stored, one_pixel, weight});
  context.run(op::Windows{content_.bias.with_cols(1), stored, one_pixel, bias.with_cols(1)});
  return project(context, Buffer(content), {weight, bias});
}

// The embedder's inputs are a black image, the content and the position, in that order.
Buffer PixelNetwork::embed(Context& context, const Tensor& content) const {
  const auto columns = [&](int first, int count) {
    return map(context, embedder_.weight.slice_cols(first, count), Function::kIdentity);
  };
  const Buffer positions =
      context.upload(DType::kBf16, kCellPixels, kBands * kBands, write_position_code);
  const Buffer of_cell = context.make(DType::kF32, kCellPixels, width_);
  context.run(op::Linear{
      positions, {columns(kColours + width_, kBands * kBands), embedder_.bias}, of_cell});

  const Buffer x = context.make(content.rows, kCellPixels * width_);
  context.run(op::Map{.x = of_cell.with_cols(x.cols).repeat_row(x.rows), .out = x});
  const Tensor pixels = x.with_cols(width_);
  context.run(op::Linear{spread_content(context, content).with_cols(width_),
                         {columns(kColours, width_)},
                         pixels,
                         /*accumulate=*/true});
  return project(context, Buffer(pixels), input_);
}

void PixelNetwork::run(Context& context, const Block& block, const Tensor& style,
                       const Tensor& x) const {
  const Buffer modulation = project(context, Buffer(style), block.modulation);
  const auto part = [&](int index) { return modulation.slice_cols(index * width_, width_); };
  Buffer y = input_for(context, block.in,
                       {.x = x, .norm = {block.gain, kPixelEps, /*centred=*/true, block.bias}});
  context.run(
      op::Map{.x = part(1), .function = Function::kOnePlus, .gain = y, .out = y, .bias = part(0)});
  y = project(context, std::move(y), block.in);
  context.run(op::Map{.x = y, .function = Function::kSilu, .out = y});
  y = project(context, std::move(y), block.out);
  context.run(op::Map{.x = part(2), .gain = y, .out = x, .bias = x});
}

Buffer PixelNetwork::run(Context& context, const Tensor& content, const Tensor& style,
                         Grid grid) const {
  const Buffer x = embed(context, content);
  const Buffer styles = project(context, Buffer(style), style_);
  context.run(op::Map{.x = styles, .function = Function::kSilu, .out = styles});
  for (const Block& block : blocks_) run(context, block, styles.with_cols(width_), x);

  const Buffer by_cell =
      linear(context, input_for(context, final_linear_, {.x = x, .norm = {final_gain_, kPixelEps}}),
             final_linear_, DType::kF32);
  Buffer image = context.make(DType::kF32, by_cell.rows, kColours);
  context.run(op::Windows{image,
                          {grid.width * kCellSide, grid.height * kCellSide},
                          {kCellSide, kCellSide},
                          by_cell,
                          /*join=*/true});
  return image;
}

}  // namespace linocut::mage_flow
