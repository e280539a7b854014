#include "checkpoint/weight_list.h"

#include <algorithm>
#include <numeric>

namespace linocut {
namespace {

int64_t total(const Shape& sizes) { return std::reduce(sizes.begin(), sizes.end()); }

}  // namespace

void WeightList::add(WeightKind kind, std::vector<Weight::Part> parts, Tensor& to,
                     const Tensor& shape) {
  to = shape;
  weights_.push_back({kind, std::move(parts), &to});
}

void WeightList::vector(Tensor& to, const std::string& name, const Shape& shape) {
  add(WeightKind::kVector, {{name, shape}}, to, Tensor::shaped(DType::kF32, 1, shape.back()));
}

void WeightList::matrix(Tensor& to, const Names& layers, const Shape& outputs, int64_t inputs) {
  std::vector<Weight::Part> parts;
  for (size_t i = 0; i < layers.size(); ++i) {
    parts.push_back({layers[i] + ".weight", {outputs[i], inputs}});
  }
  add(WeightKind::kMatrix, parts, to, Tensor::shaped(DType::kBf16, total(outputs), inputs));
}

void WeightList::large_linear(Layer& to, const Names& layers, const Shape& outputs,
                              int64_t inputs) {
  matrix(to.weight, layers, outputs, inputs);
  weights_.back().layer = &to;
}

void WeightList::linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs) {
  matrix(to.weight, layers, outputs, inputs);
  std::vector<Weight::Part> parts;
  for (size_t i = 0; i < layers.size(); ++i) parts.push_back({layers[i] + ".bias", {outputs[i]}});
  add(WeightKind::kVector, parts, to.bias, Tensor::shaped(DType::kF32, 1, total(outputs)));
}

void WeightList::convolution(Layer& to, const std::string& layer, int64_t outputs, int64_t inputs,
                             int side, bool upsampling) {
  const std::vector<Weight::Part> parts{{layer + ".weight", {outputs, inputs, side, side}}};
  const int64_t tap = round_up(inputs, op::kWidthMultiple);
  if (side == 1) {
    add(WeightKind::kMatrix, parts, to.weight, Tensor::shaped(DType::kBf16, outputs, inputs));
  } else if (upsampling) {
    add(WeightKind::kUpsamplingFilter, parts, to.weight,
        Tensor::shaped(DType::kBf16, 4 * outputs, 4 * tap));
  } else {
    add(WeightKind::kFilter, parts, to.weight, Tensor::shaped(DType::kBf16, outputs, 9 * tap));
  }
  vector(to.bias, layer + ".bias", {outputs});
}

void WeightList::host_table(StoredTensor& to, const std::string& name, const Shape& shape) {
  weights_.push_back({WeightKind::kHostTable, {{name, shape}}, nullptr, false, nullptr, &to});
}

bool WeightList::ignores(const std::string& name) const {
  return std::any_of(ignored_.begin(), ignored_.end(),
                     [&](const std::string& prefix) { return name.starts_with(prefix); });
}

}  // namespace linocut
