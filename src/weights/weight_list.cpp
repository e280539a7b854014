#include "weights/weight_list.h"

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

void WeightList::vector(Tensor& to, const std::string& name, const Shape& shape, float addend) {
  add(WeightKind::kVector, {{name, shape}}, to,
      Tensor::shaped(DType::kF32, 1, element_count(shape)));
  weights_.back().addend = addend;
}

void WeightList::matrix(Layer& to, const Names& layers, const Shape& outputs, const Shape& inputs) {
  std::vector<Weight::Part> parts;
  for (size_t i = 0; i < layers.size(); ++i) {
    parts.push_back({layers[i] + ".weight", inputs});
    parts.back().shape.insert(parts.back().shape.begin(), outputs[i]);
  }
  add(WeightKind::kMatrix, parts, to.weight,
      Tensor::shaped(dense_type_, total(outputs), element_count(inputs)));
  weights_.back().owner = &to;
  to.input.type = dense_type_;
}

void WeightList::biases(Tensor& to, const Names& layers, const Shape& outputs) {
  std::vector<Weight::Part> parts;
  for (size_t i = 0; i < layers.size(); ++i) parts.push_back({layers[i] + ".bias", {outputs[i]}});
  add(WeightKind::kVector, parts, to, Tensor::shaped(DType::kF32, 1, total(outputs)));
}

void WeightList::linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs,
                        Bias bias) {
  matrix(to, layers, outputs, {inputs});
  if (bias == Bias::kYes) biases(to.bias, layers, outputs);
}

void WeightList::large_linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs,
                              Bias bias) {
  if (bias == Bias::kYes) biases(to.bias, layers, outputs);
  matrix(to, layers, outputs, {inputs});
  weights_.back().layer = &to;
}

void WeightList::pointwise(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs) {
  matrix(to, layers, outputs, {inputs, 1, 1});
  biases(to.bias, layers, outputs);
}

void WeightList::patch_embedding(Layer& to, const std::string& layer, int64_t outputs,
                                 const Shape& patch) {
  matrix(to, {layer}, {outputs}, patch);
  biases(to.bias, {layer}, {outputs});
}

void WeightList::convolution(Layer& to, const std::string& layer, int64_t outputs, int64_t inputs,
                             bool upsampling) {
  const int64_t tap = round_up(inputs, op::kWidthMultiple);
  add(upsampling ? WeightKind::kUpsamplingFilter : WeightKind::kFilter,
      {{layer + ".weight", {outputs, inputs, 3, 3}}}, to.weight,
      upsampling ? Tensor::shaped(dense_type_, 4 * outputs, 4 * tap)
                 : Tensor::shaped(dense_type_, outputs, 9 * tap));
  biases(to.bias, {layer}, {outputs});
}

void WeightList::host_table(StoredTensor& to, const std::string& name, const Shape& shape) {
  weights_.push_back({WeightKind::kHostTable, {{name, shape}}, nullptr, false, nullptr, &to});
}

std::string WeightList::without_prefix(const std::string& name) const {
  for (const std::string& prefix : optional_prefixes_) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

WeightList::Names WeightList::aliases_of(const std::string& name) const {
  Names aliases{name};
  for (const Naming& naming : namings_) {
    std::string& alias = aliases.emplace_back(name);
    for (const auto& [own, theirs] : naming) {
      const size_t anchor = own.starts_with('^') ? 1 : 0;
      const size_t at = alias.find(own.substr(anchor));
      if (anchor == 1 ? at == 0 : at != std::string::npos)
        alias.replace(at, own.size() - anchor, theirs);
    }
  }
  return aliases;
}

bool WeightList::ignores(const std::string& name) const {
  return !name.starts_with(scope_) || std::ranges::any_of(ignored_, [&](const std::string& prefix) {
    return std::ranges::any_of(aliases_of(prefix),
                               [&](const auto& alias) { return name.starts_with(alias); });
  });
}

}  // namespace linocut
