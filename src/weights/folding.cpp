#include "weights/folding.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/json.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

// From a layer's first weight to pairs of a channel and the exponent of its factor.
constexpr const char* kKey = "linocut_folded_smoothing";
constexpr int kLargestExponent = 40;

// A vector's elements count as rows.
StoredTensor with_rows_scaled(StoredTensor tensor, std::vector<float> factors) {
  if (tensor.encoding) {
    std::vector<float> scales(factors.size(), 1);
    if (tensor.encoding->scales) read_scales(*tensor.encoding->scales, 0, scales);
    std::ranges::transform(scales, factors, scales.begin(), std::multiplies());
    tensor.encoding->scales =
        std::make_shared<StoredTensor>(in_memory(tensor.origin, {std::ssize(scales)}, scales));
    return tensor;
  }
  const int64_t width = tensor.elements() / factors.size();
  return with_values_changed(tensor, [=](int64_t first, std::span<float> values) {
    for (size_t i = 0; i < values.size(); i += width) {
      for (float& value : values.subspan(i, width)) value *= factors[(first + i) / width];
    }
  });
}

std::vector<float> read_factors(const Json& pairs, int64_t channels, const std::string& origin) {
  std::vector<float> factors(channels, 1);
  for (const Json& pair : pairs) {
    const auto is_within = [&](int index, int64_t least, int64_t most) {
      return pair[index].is_number_integer() && pair[index] >= least && pair[index] <= most;
    };
    if (!pair.is_array() || pair.size() != 2 || !is_within(0, 0, channels - 1) ||
        !is_within(1, -kLargestExponent, kLargestExponent))
      fail("{}: its header's {} is damaged. Make the file again.", origin, kKey);
    factors[pair[0]] = std::ldexp(1.0F, pair[1].get<int>());
  }
  return factors;
}

}  // namespace

std::vector<float> foldable(std::vector<float> smoothing) {
  for (float& factor : smoothing) {
    const int exponent = std::lround(std::log2(factor));
    factor = std::abs(exponent) < 2 ? 1 : std::ldexp(1.0F, exponent);
  }
  return smoothing;
}

Metadata fold_smoothing(const WeightList& list, BoundComponent& component) {
  std::map<std::string, Binding*> bindings;
  std::map<const Layer*, const LayerRecipe*> recipes;
  for (Binding& binding : component.fixed) bindings[binding.name] = &binding;
  for (BoundLayer& layer : component.layers) {
    recipes[layer.layer] = &layer.recipe;
    for (Binding& binding : layer.bindings) bindings[binding.name] = &binding;
  }
  Json record;
  for (const Weight& weight : list.weights()) {
    if (weight.layer == nullptr || recipes.at(weight.layer)->smoothing.empty()) continue;
    const std::vector<float>& factors = recipes.at(weight.layer)->smoothing;
    StoredTensor& feeder = bindings.at(weight.feeder)->values;
    feeder = with_rows_scaled(feeder, factors);
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i] != 1) record[weight.parts[0].name].push_back({i, std::ilogb(factors[i])});
    }
  }
  return record.empty() ? Metadata() : Metadata{{kKey, record.dump()}};
}

TensorSet unfolded(TensorSet set, const WeightList& list) {
  if (!set.metadata.contains(kKey)) return set;
  const Json record = parse_json_object(set.metadata.at(kKey), set.origin);
  for (const Weight& weight : list.weights()) {
    if (weight.feeder.empty() || !record.contains(weight.parts[0].name)) continue;
    const int64_t channels = weight.tensor->cols;
    std::vector<float> factors = read_factors(record[weight.parts[0].name], channels, set.origin);
    StoredTensor feeder = set.require(weight.feeder);
    // Binding refuses what does not fit. Nor is there anything to undo in a file that another
    // program has converted, and whose header it has kept: it computes the same.
    const auto is_as_written = [&](const Weight::Part& part) {
      const auto found = set.tensors.find(part.name);
      return found != set.tensors.end() && found->second.shape == part.shape &&
             found->second.encoding && found->second.encoding->smoothing.empty();
    };
    if (std::ranges::all_of(weight.parts, is_as_written) && feeder.elements() > 0 &&
        !feeder.shape.empty() && feeder.shape[0] == channels &&
        (is_float(feeder) || feeder.encoding)) {
      for (const auto& part : weight.parts) set.tensors[part.name].encoding->smoothing = factors;
      feeder = with_rows_scaled(feeder, *inverse_of(factors));
    }
    set.tensors[weight.feeder] = feeder;
  }
  return set;
}

StoredTensor with_values_changed(const StoredTensor& dense,
                                 std::function<void(int64_t, std::span<float>)> change) {
  const auto read = [dense, change = std::move(change)](int64_t offset, std::span<std::byte> to) {
    const std::span values(reinterpret_cast<float*>(to.data()), to.size() / sizeof(float));
    dense.read_floats(offset / sizeof(float), values);
    change(offset / sizeof(float), values);
  };
  return {dense.origin, dense.type_name, DType::kF32, dense.shape, read};
}

}  // namespace linocut
