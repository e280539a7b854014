#include "models/vae/blocks.h"

#include <algorithm>
#include <cmath>

#include "models/layers.h"

namespace linocut::vae {
namespace {

constexpr float kGroupNormEps = 1e-6F;
// The reference divides by a pixel's length, or by 1e-12 if that is more.
constexpr float kLeastSquaredLength = 1e-24F;
constexpr int64_t kScoresAtOnce = 96 << 20;
constexpr int64_t kLeastQueries = 64;

// y = attention(y). The head is too wide for op::Attention, so it is spelt out in products.
void attend(Context& context, const Affine& qkv, const Tensor& y, int strips = 1) {
  const int64_t pixels = y.rows;
  const int64_t width = y.cols;
  // Values come out transposed, as the weight of the second product. Softmax weights add up to
  // one, so their bias can wait until then.
  const Affine to_values = qkv.outputs(2 * width, width);
  const Buffer values = context.make(y.type, width, pixels);
  context.run(op::Linear{to_values.weight, {y}, values});
  const Buffer queries_keys = context.make(y.type, pixels, 2 * width);
  context.run(op::Linear{y, qkv.outputs(0, 2 * width), queries_keys});

  const int64_t together = std::max(ceil_div(kScoresAtOnce / strips, pixels), kLeastQueries);
  for (int64_t first = 0; first < pixels; first += together) {
    const int64_t rows = std::min(together, pixels - first);
    const Buffer scores = context.make(DType::kF32, rows, pixels);
    const Buffer weights = context.make(y.type, rows, pixels);
    context.run(op::Linear{queries_keys.slice_rows(first, rows).slice_cols(0, width),
                           {queries_keys.slice_cols(width, width)},
                           scores});
    context.run(op::Softmax{scores, 1 / std::sqrt(static_cast<float>(width)), weights});
    context.run(op::Linear{weights, {values, to_values.bias}, y.slice_rows(first, rows)});
  }
}

}  // namespace

Buffer convolve(Context& context, const Tensor& x, Grid grid, const Layer& layer,
                std::optional<DType> type) {
  Buffer out = context.make(type.value_or(x.type), x.rows, layer.bias.cols);
  context.run(op::Convolution{.x = x, .grid = grid, .layer = layer.affine(), .out = out});
  return out;
}

void Norm::declare(WeightList& list, const std::string& name, int width, int group_count,
                   Shape shape) {
  groups = group_count;
  if (groups == kByPixel) {
    shape.insert(shape.begin(), width);
    return list.vector(gain, name + ".gamma", shape);
  }
  list.vector(gain, name + ".weight", {width});
  list.vector(bias, name + ".bias", {width});
}

void Norm::run(Context& context, const Tensor& x, const Tensor& out, Strip* strip,
               bool silu) const {
  if (groups != kByPixel) {
    const op::GroupNorm norm{x, groups, kGroupNormEps, gain, bias, silu, out};
    return strip != nullptr ? strip->normalize(context, norm) : context.run(norm);
  }
  const op::Norm norm{.gain = gain, .eps = kLeastSquaredLength / x.cols, .silu = silu};
  context.run(op::RowPass{.x = x, .norm = norm, .out = out});
}

void Resnet::declare(WeightList& list, const std::string& name, int in, int out, int groups) {
  norm1.declare(list, name + "norm1", in, groups);
  list.convolution(conv1, name + "conv1", out, in);
  norm2.declare(list, name + "norm2", out, groups);
  list.convolution(conv2, name + "conv2", out, out);
  if (in != out) list.pointwise(shortcut, {name + "conv_shortcut"}, {out}, in);
}

Buffer Resnet::run(Context& context, Buffer x, Grid grid, Strip* strip) const {
  // Where the shortcut no longer needs x, the norm works in place. That is a decoder's peak.
  Buffer y = context.make(x.type, x.rows, conv1.bias.cols);
  if (shortcut.weight.empty()) {
    norm1.run(context, x, y, strip);
  } else {
    context.run(op::Linear{x, shortcut.affine(), y});
    std::swap(x, y);
    norm1.run(context, y, y, strip);
  }
  y = convolve(context, y, grid, conv1);
  norm2.run(context, y, y, strip);
  context.run(
      op::Convolution{.x = y, .grid = grid, .layer = conv2.affine(), .out = x, .accumulate = true});
  return x;
}

void Attention::run(Context& context, const Tensor& x, int strips) const {
  Buffer y = context.make(x.type, x.rows, x.cols);
  norm.run(context, x, y, nullptr, /*silu=*/false);
  attend(context, qkv.affine(), y, strips);
  add_projection(context, std::move(y), out, x);
}

void Attention::run(Context& context, const Tensor& x, Grid grid, int side) const {
  Buffer y = context.make(x.type, x.rows, x.cols);
  norm.run(context, x, y, nullptr, /*silu=*/false);
  const Buffer windows =
      context.make(x.type, round_up(grid.width, side) * round_up(grid.height, side), x.cols);
  context.run(op::Windows{y, grid, {side, side}, windows});
  for (int64_t first = 0; first < windows.rows; first += side * side) {
    attend(context, qkv.affine(), windows.slice_rows(first, side * side));
  }
  context.run(op::Windows{y, grid, {side, side}, windows, /*join=*/true});
  add_projection(context, std::move(y), out, x);
}

Buffer Middle::run(Context& context, Buffer x, Grid grid, int strips) const {
  x = before.run(context, std::move(x), grid);
  if (attention) attention->run(context, x, strips);
  return after.run(context, std::move(x), grid);
}

}  // namespace linocut::vae
