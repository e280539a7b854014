#include "checkpoint/binding.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.h"

namespace linocut {
namespace {

constexpr const char* kSmoothingSuffix = ".pre_quant_scale";

// The tensors that no weight has claimed yet.
class Unclaimed {
 public:
  Unclaimed(const TensorSet& set, const WeightList& list) : origin_(set.origin) {
    for (const auto& [name, tensor] : set.tensors) {
      const std::string bare = list.without_prefix(name);
      if (!tensors_.emplace(bare, tensor).second) {
        fail("{}: holds tensor {:?} twice, under different prefixes. Remove one.", origin_, bare);
      }
    }
  }

  bool has(const std::string& name, DType type) const {
    return tensors_.contains(name) && tensors_.at(name).type == type;
  }

  // The first shape is the usual one. Unless a quantized type is asked for, any float will do.
  StoredTensor claim(const std::string& name, const std::vector<Shape>& shapes,
                     DType type = DType::kF32) {
    auto found = tensors_.extract(name);
    if (found.empty()) {
      fail(
          "{}: tensor {:?} is missing. Use a file in diffusers' layout, with the config that was "
          "saved beside it.",
          origin_, name);
    }
    const StoredTensor& tensor = found.mapped();
    const bool dense =
        tensor.type == DType::kF32 || tensor.type == DType::kBf16 || tensor.type == DType::kF16;
    if (is_quantized(type) ? tensor.type != container_type(type) : !dense) {
      fail(
          "{}: tensor {:?} has type {}, which linocut cannot use there. Start from the dense "
          "model.",
          tensor.origin, name, tensor.type_name);
    }
    if (std::find(shapes.begin(), shapes.end(), tensor.shape) == shapes.end()) {
      fail(
          "{}: tensor {:?} has shape {}, and the config calls for {}. Take both from the same "
          "model.",
          tensor.origin, name, tensor.shape, shapes[0]);
    }
    return tensor;
  }

  void require_all_known(const WeightList& list) const {
    for (const auto& [name, tensor] : tensors_) {
      if (list.ignores(name)) continue;
      fail(
          "{}: tensor {:?} is not part of the model that the config describes, and ignoring it "
          "could give a wrong picture. Use the config that was saved with the file, or the "
          "original model.",
          tensor.origin, name);
    }
  }

 private:
  std::string origin_;
  std::map<std::string, StoredTensor> tensors_;
};

std::vector<Binding> bind_parts(const Weight& weight, DType type, Unclaimed& unclaimed) {
  std::vector<Binding> bindings;
  int64_t first = 0;
  for (const auto& [name, shape] : weight.parts) {
    Binding binding{
        name,         weight.kind,   unclaimed.claim(name, {container_shape(type, shape)}, type),
        {},           weight.tensor, first,
        weight.addend};
    if (is_quantized(type)) {
      binding.values.type = type;
      binding.values.shape = shape;
      binding.scales =
          unclaimed.claim(name + kScaleSuffix, {{shape[0], 1}, {shape[0]}, {}, {1}, {1, 1}});
    }
    bindings.push_back(binding);
    first += shape[0];
  }
  return bindings;
}

// Gives the layer the types of its scheme, and room for a smoothing vector if there is one.
void shape_layer(BoundLayer& bound, const std::optional<StoredTensor>& smoothing) {
  Layer& layer = *bound.layer;
  const int64_t inputs = layer.weight.cols;
  const SchemeForm form = form_of(bound.recipe.scheme, inputs);
  layer.weight = Tensor::shaped(form.weight, layer.weight.rows, inputs);
  layer.input = {form.input, smoothing ? Tensor::shaped(DType::kF32, 1, inputs) : Tensor(),
                 form.rotation};
  layer.eight_bit_attention = bound.packable && bound.recipe.eight_bit_attention;
  if (!smoothing) return;
  bound.bindings.push_back({bound.names[0] + kSmoothingSuffix,
                            WeightKind::kVector,
                            *smoothing,
                            {},
                            &layer.input.smoothing});
}

BoundLayer bind_layer(const std::string& component, const Weight& weight, const TensorSet& set,
                      Unclaimed& unclaimed) {
  BoundLayer bound{.component = component, .layer = weight.layer, .packable = weight.packable};
  for (const auto& part : weight.parts)
    bound.names.push_back(part.name.substr(0, part.name.rfind('.')));
  const int64_t inputs = weight.tensor->cols;
  const std::string smoothing_name = bound.names[0] + kSmoothingSuffix;
  std::optional<StoredTensor> smoothing;
  if (const auto recorded = set.layers.find(bound.names[0]); recorded != set.layers.end()) {
    bound.recipe = recorded->second;
    if (unclaimed.has(smoothing_name, DType::kF32)) {
      smoothing = unclaimed.claim(smoothing_name, {{inputs}});
      bound.recipe.smoothing.resize(inputs);
      smoothing->read_floats(0, bound.recipe.smoothing);
    }
  } else if (unclaimed.has(weight.parts[0].name, DType::kFp8)) {
    bound.recipe.scheme = Scheme::kFp8;
  }
  bound.bindings = bind_parts(weight, form_of(bound.recipe.scheme, inputs).weight, unclaimed);
  shape_layer(bound, smoothing);
  return bound;
}

}  // namespace

std::vector<Binding> BoundComponent::all() const {
  std::vector<Binding> bindings = fixed;
  for (const BoundLayer& layer : layers) {
    bindings.insert(bindings.end(), layer.bindings.begin(), layer.bindings.end());
  }
  return bindings;
}

int BoundComponent::quantized_layers() const {
  int count = 0;
  for (const BoundLayer& layer : layers) {
    if (layer.recipe.scheme != Scheme::kNone) count += layer.names.size();
  }
  return count;
}

BoundComponent bind(const std::string& component, const WeightList& list, const TensorSet& set) {
  Unclaimed unclaimed(set, list);
  BoundComponent bound{component};
  for (const Weight& weight : list.weights()) {
    if (weight.layer != nullptr) {
      bound.layers.push_back(bind_layer(component, weight, set, unclaimed));
      continue;
    }
    for (const Binding& part : bind_parts(weight, DType::kF32, unclaimed))
      bound.fixed.push_back(part);
    if (weight.table != nullptr) *weight.table = bound.fixed.back().values.for_random_access();
  }
  unclaimed.require_all_known(list);
  if (set.quantized_layers && set.quantized_layers != bound.quantized_layers()) {
    fail("{}: records {} quantized layers in the {}, and there are {}. Quantize the model again.",
         set.origin, *set.quantized_layers, component, bound.quantized_layers());
  }
  return bound;
}

BoundLayer with_recipe(BoundLayer dense, const LayerRecipe& recipe, Layer& target) {
  BoundLayer bound = std::move(dense);
  target = *bound.layer;
  bound.layer = &target;
  bound.recipe = recipe;
  std::shared_ptr<std::vector<float>> inverse;
  if (!recipe.smoothing.empty()) {
    if (std::ssize(recipe.smoothing) != target.weight.cols) {
      fail("{}: has {} inputs, and the recipe is for {}. Use the checkpoint's own dense model.",
           bound.key(), target.weight.cols, recipe.smoothing.size());
    }
    inverse = std::make_shared<std::vector<float>>(recipe.smoothing);
    for (float& factor : *inverse) factor = 1 / factor;
  }
  for (Binding& part : bound.bindings) {
    part.weight = &target.weight;
    part.column_factors = inverse;
    part.rotation = form_of(recipe.scheme, target.weight.cols).rotation;
  }
  shape_layer(bound, inverse ? std::optional(
                                   in_memory("the recipe", {target.weight.cols}, recipe.smoothing))
                             : std::nullopt);
  return bound;
}

}  // namespace linocut
