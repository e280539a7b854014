#include "models/mage_flow/trunk.h"

#include <fmt/format.h>

#include "models/layers.h"

namespace linocut::mage_flow {

void ConvBlock::declare(WeightList& list, const std::string& name, int width) {
  constexpr int kRatio = 4;
  list.pointwise(in, {name + "conv1"}, {width}, width);
  list.vector(filters, name + "conv2.weight", {width, 1, 3, 3});
  list.vector(filter_bias, name + "conv2.bias", {width});
  list.pointwise(channel_attention, {name + "ca.1"}, {width}, width);
  list.pointwise(out, {name + "conv3"}, {width}, width);
  list.pointwise(up, {name + "conv4"}, {kRatio * width}, width);
  list.pointwise(down, {name + "conv5"}, {width}, kRatio * width);
}

void ConvBlock::run(Context& context, const Adaptation& mixing, const Adaptation& mlp,
                    const Tensor& x, Grid grid) const {
  using op::Function;
  Buffer y = linear(context, input_for(context, in, {.x = x, .norm = mixing.norm}), in);
  Buffer filtered = context.make(y.rows, y.cols);
  context.run(op::DepthwiseConvolution{
      y, grid, {3, 3}, {1, 1}, filters, filter_bias, Function::kGelu, filtered});
  const Buffer mean = context.make(DType::kF32, 1, y.cols);
  context.run(op::MeanRow{filtered, mean});
  const Buffer weights = modulate(context, mean, Function::kIdentity, channel_attention);
  context.run(op::Map{weights.repeat_row(y.rows), Function::kSigmoid, filtered, filtered});
  add_projection(context, std::move(filtered), out, x, mixing.gate);

  y = linear(context, input_for(context, up, {.x = x, .norm = mlp.norm}), up);
  context.run(op::Map{.x = y, .function = Function::kGelu, .out = y});
  add_projection(context, std::move(y), down, x, mlp.gate);
}

void Trunk::declare(WeightList& list, const std::string& name, int width, int depth) {
  time_.declare(list, name + "t_embedder.mlp.0", name + "t_embedder.mlp.2", width, width);
  blocks_.resize(depth);
  WeightList::Names modulations;
  for (int i = 0; i < depth; ++i) {
    const std::string block = fmt::format("{}blocks.{}.", name, i);
    blocks_[i].declare(list, block, width);
    modulations.push_back(block + "adaLN_modulation.1");
  }
  list.linear(modulation_, modulations, Shape(depth, 2 * ShiftScaleGate::kParts * width), width);
}

void Trunk::run(Context& context, const Tensor& x, Grid grid) const {
  const double zero[] = {0};
  const ShiftScaleGate modulation(
      context, modulate(context, time_.embed(context, zero, 1), op::Function::kSilu, modulation_),
      x.cols, kVaeEps);
  for (size_t i = 0; i < blocks_.size(); ++i)
    blocks_[i].run(context, modulation.at(0, 2 * i), modulation.at(0, 2 * i + 1), x, grid);
}

}  // namespace linocut::mage_flow
