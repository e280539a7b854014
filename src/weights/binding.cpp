#include "weights/binding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "formats/encoded.h"
#include "weights/folding.h"
#include "weights/names.h"

namespace linocut {
namespace {

constexpr const char* kSmoothingSuffix = ".pre_quant_scale";

// The first shape is the usual one. Unless a quantized type is asked for, any float will do, and so
// will another program's codes.
StoredTensor claim(TensorSet& set, const std::string& name, const std::vector<Shape>& shapes,
                   DType type = DType::kF32) {
  StoredTensor tensor = set.require(name);
  if (is_quantized(type) ? tensor.type != container_type(type)
                         : !is_float(tensor) && !tensor.encoding) {
    fail(
        "{}: tensor {:?} has type {}, which linocut cannot use there. Use a file in a format that "
        "docs/formats.md lists.",
        tensor.origin, name, tensor.type_name);
  }
  if (std::ranges::count(shapes, tensor.shape) == 0) fail_as_misshapen(tensor, name, shapes[0]);
  return tensor;
}

void require_all_known(const TensorSet& set, const WeightList& list) {
  for (const auto& [name, tensor] : set.tensors) {
    if (list.ignores(name)) continue;
    fail(
        "{}: tensor {:?} is not part of the model that the config describes, and ignoring it "
        "could give a wrong picture. Use the config that was saved with the file, or the "
        "original model.",
        tensor.origin, name);
  }
}

std::vector<Binding> bind_parts(const Weight& weight, DType type, TensorSet& set) {
  std::vector<Binding> bindings;
  int64_t first = 0;
  for (const auto& [name, shape] : weight.parts) {
    Binding binding{
        name,         weight.kind,   claim(set, name, {container_shape(type, shape)}, type),
        {},           weight.tensor, first,
        weight.addend};
    if (is_quantized(type)) {
      binding.values.type = type;
      binding.values.shape = shape;
      binding.scales =
          claim(set, name + kScaleSuffix, {{shape[0], 1}, {shape[0]}, {}, {1}, {1, 1}});
    }
    bindings.push_back(binding);
    first += shape[0];
  }
  return bindings;
}

void decode(std::vector<Binding>& bindings) {
  for (Binding& binding : bindings) binding.values = decoded(binding.values);
}

// Gives a layer its types, and a smoothing vector if there is one.
void shape_layer(Layer& layer, Form form, int rotation,
                 const std::optional<StoredTensor>& smoothing, BoundLayer& bound) {
  const int64_t inputs = layer.weight.cols;
  layer.weight = Tensor::shaped(form.weight, layer.weight.rows, inputs);
  layer.input = {form.input, smoothing ? Tensor::shaped(DType::kF32, 1, inputs) : Tensor(),
                 rotation};
  if (!smoothing) return;
  bound.bindings.push_back({bound.names[0] + kSmoothingSuffix,
                            WeightKind::kVector,
                            *smoothing,
                            {},
                            &layer.input.smoothing});
}

std::optional<StoredTensor> as_tensor(const std::vector<float>& smoothing) {
  if (smoothing.empty()) return {};
  return in_memory("a smoothing vector", {std::ssize(smoothing)}, smoothing);
}

// A scheme's weights keep their type, whatever they are multiplied in.
void shape_by_recipe(BoundLayer& bound, const std::optional<StoredTensor>& smoothing) {
  const Form asked = row_of(bound.recipe.scheme).form;
  shape_layer(*bound.layer, {asked.weight, bound.forms->choose(asked).input},
              rotation_of(bound.recipe.scheme, bound.layer->weight.cols), smoothing, bound);
}

// How another program's matrix runs.
struct ForeignForm {
  Form types;
  int rotation = 1;
  std::vector<float> smoothing;
  std::string name = "bf16";

  ForeignForm(const StoredTensor& stored, const FormChooser& forms) {
    if (!stored.encoding) return;
    const DType type = stored.type.value();
    const bool weight_only = stored.encoding->weight_only || type == DType::kE5m2;
    const DType input = weight_only ? DType::kBf16 : type == DType::kInt8 ? type : DType::kFp8;
    types = forms.choose({type, input});
    rotation = stored.encoding->rotation;
    smoothing = stored.encoding->smoothing;
    const std::string& format = stored.encoding->format;
    name = fmt::format("{}{}{}{}", format.empty() ? name_of(type) : format,
                       rotation > 1 ? "-rotated" : "", smoothing.empty() ? "" : "-smoothed",
                       weight_only && type < DType::kQ8Zero ? "-weight-only" : "");
  }

  bool runs_like(const ForeignForm& other) const {
    return types == other.types && rotation == other.rotation && smoothing == other.smoothing;
  }
};

// Segments that differ only in their smoothing get their inputs from one pass.
bool share_one_pass(const std::vector<ForeignForm>& forms, BoundLayer& bound) {
  const Form first = forms[0].types;
  const auto fits = [&](const ForeignForm& form) {
    return form.types == first && form.rotation == 1 && !form.smoothing.empty();
  };
  if (!is_quantized(first.input) || forms.size() > InputForm::kMostCopies ||
      !std::ranges::all_of(forms, fits)) {
    return false;
  }
  std::vector<float> factors = forms[0].smoothing;
  for (size_t i = 1; i < forms.size(); ++i) {
    std::ranges::transform(forms[i].smoothing, forms[i - 1].smoothing, std::back_inserter(factors),
                           std::divides());
  }
  if (!std::ranges::all_of(factors, [](float ratio) { return std::isnormal(ratio); })) return false;
  const Shape shape{std::ssize(forms), bound.layer->weight.cols};
  bound.layer->input = {first.input, Tensor::shaped(DType::kF32, shape[0], shape[1])};
  bound.bindings.push_back({bound.names[0] + kSmoothingSuffix,
                            WeightKind::kMatrix,
                            in_memory("smoothing vectors", shape, factors),
                            {},
                            &bound.layer->input.smoothing});
  return true;
}

// Parts that do not run alike become layers of their own.
void keep_packed(BoundLayer& bound) {
  std::vector<ForeignForm> forms;
  bool alike = true;
  bool aligned = true;
  for (const Binding& part : bound.bindings) {
    alike &= forms.emplace_back(part.values, *bound.forms).runs_like(forms[0]);
    aligned &= part.values.shape[0] % op::kWidthMultiple == 0;
  }
  if (!alike && !aligned) return decode(bound.bindings);
  if (!alike) {
    bound.packable = false;
    bound.segments = std::make_shared<std::vector<Layer>>(forms.size());
    bound.layer->segments = *bound.segments;
  }
  const bool one_pass = !alike && share_one_pass(forms, bound);
  for (size_t i = 0; i < forms.size(); ++i) {
    bound.foreign_formats.push_back(forms[i].name);
    Binding& part = bound.bindings[i];
    if (const auto& encoding = part.values.encoding) {
      const bool as_stored = forms[i].types.weight == part.values.type;
      if (as_stored) part.scales = encoding->scales ? *encoding->scales : in_memory("", {}, {1});
    }
    if (alike) continue;
    Layer& segment = (*bound.segments)[i];
    segment.weight = Tensor::shaped(DType::kBf16, part.values.shape[0], part.values.shape[1]);
    part.weight = &segment.weight;
    part.first = 0;
    shape_layer(segment, forms[i].types, forms[i].rotation,
                one_pass ? std::nullopt : as_tensor(forms[i].smoothing), bound);
  }
  if (alike)
    shape_layer(*bound.layer, forms[0].types, forms[0].rotation, as_tensor(forms[0].smoothing),
                bound);
}

BoundLayer bind_layer(const std::string& component, const Weight& weight, TensorSet& set,
                      Foreign foreign, const FormChooser& forms) {
  BoundLayer bound{component, {}, weight.layer, &forms, weight.packable};
  for (const auto& part : weight.parts)
    bound.names.push_back(part.name.substr(0, part.name.rfind('.')));
  const int64_t inputs = weight.tensor->cols;
  std::optional<StoredTensor> smoothing;
  if (const auto recorded = set.layers.find(bound.names[0]); recorded != set.layers.end()) {
    bound.recipe = recorded->second;
    if (const std::string name = bound.names[0] + kSmoothingSuffix; set.tensors.contains(name)) {
      smoothing = claim(set, name, {{inputs}});
      bound.recipe.smoothing = smoothing->read_all();
    }
  }
  bound.bindings = bind_parts(weight, row_of(bound.recipe.scheme).form.weight, set);
  if (foreign == Foreign::kDecode) decode(bound.bindings);
  if (std::ranges::any_of(bound.bindings,
                          [](const Binding& part) { return part.values.encoding.has_value(); })) {
    keep_packed(bound);
  } else {
    shape_by_recipe(bound, smoothing);
  }
  return bound;
}

}  // namespace

std::string BoundLayer::format_of(size_t name) const {
  if (!foreign_formats.empty()) return foreign_formats[name];
  return is_dense() ? "bf16" : name_of(recipe.scheme);
}

const std::vector<float>& BoundLayer::smoothing_of(size_t name) const {
  const std::optional<Encoding>& encoding = bindings[name].values.encoding;
  return encoding ? encoding->smoothing : recipe.smoothing;
}

StoredTensor BoundLayer::weights_of(size_t name) const {
  StoredTensor values = bindings[name].values;
  if (const auto& scales = bindings[name].scales; scales && !values.encoding) {
    values.encoding = {.scales = std::make_shared<StoredTensor>(*scales),
                       .smoothing = recipe.smoothing,
                       .rotation = layer->input.rotation};
  }
  return decoded(values);
}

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
    for (size_t i = 0; i < layer.names.size(); ++i) count += layer.format_of(i) != "bf16" ? 1 : 0;
  }
  return count;
}

BoundComponent bind(const std::string& component, const WeightList& list, TensorSet set,
                    Foreign foreign, const FormChooser& forms) {
  set = unfolded(with_own_names(std::move(set), list), list);
  BoundComponent bound{.name = component, .dialect = set.dialect};
  for (const Weight& weight : list.weights()) {
    if (weight.layer != nullptr) {
      bound.layers.push_back(bind_layer(component, weight, set, foreign, forms));
      continue;
    }
    std::vector<Binding> parts = bind_parts(weight, DType::kF32, set);
    decode(parts);
    bound.fixed.insert(bound.fixed.end(), parts.begin(), parts.end());
    if (weight.table != nullptr) *weight.table = parts[0].values.for_random_access();
  }
  require_all_known(set, list);
  bound.unused = std::move(set.tensors);
  if (set.quantized_layers && set.quantized_layers != bound.quantized_layers()) {
    fail("{}: records {} quantized layers in the {}, and there are {}. Quantize the model again.",
         set.origin, *set.quantized_layers, component, bound.quantized_layers());
  }
  return bound;
}

std::shared_ptr<const std::vector<float>> inverse_of(std::vector<float> smoothing) {
  if (smoothing.empty()) return nullptr;
  for (float& factor : smoothing) factor = 1 / factor;
  return std::make_shared<const std::vector<float>>(std::move(smoothing));
}

BoundLayer with_recipe(BoundLayer dense, const LayerRecipe& recipe, Layer& target) {
  BoundLayer bound = std::move(dense);
  target = *bound.layer;
  bound.layer = &target;
  bound.recipe = recipe;
  if (!recipe.smoothing.empty() && std::ssize(recipe.smoothing) != target.weight.cols) {
    fail("{}: has {} inputs, and the recipe is for {}. Use the checkpoint's own dense model.",
         bound.key(), target.weight.cols, recipe.smoothing.size());
  }
  const auto inverse = inverse_of(recipe.smoothing);
  for (Binding& part : bound.bindings) {
    part.weight = &target.weight;
    part.column_factors = inverse;
    part.rotation = rotation_of(recipe.scheme, target.weight.cols);
  }
  shape_by_recipe(bound, as_tensor(recipe.smoothing));
  return bound;
}

}  // namespace linocut
