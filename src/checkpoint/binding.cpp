#include "checkpoint/binding.h"

#include <fmt/ranges.h>

#include "core/fail.h"

namespace linocut {
namespace {

// The tensors that no weight has claimed yet.
class Unclaimed {
 public:
  Unclaimed(const TensorSet& set, const std::string& prefix) : origin_(set.origin) {
    for (const auto& [name, tensor] : set.tensors) {
      const std::string bare = name.starts_with(prefix) ? name.substr(prefix.size()) : name;
      if (!tensors_.emplace(bare, tensor).second) {
        fail("{}: holds tensor {:?} both with and without the prefix {:?}. Remove one.", origin_,
             bare, prefix);
      }
    }
  }

  StoredTensor claim(const std::string& name, bool may_be_fp8) {
    auto found = tensors_.extract(name);
    if (found.empty()) {
      fail(
          "{}: tensor {:?} is missing. Use a file in diffusers' layout, with the config that was "
          "saved beside it.",
          origin_, name);
    }
    const StoredTensor& tensor = found.mapped();
    if (!tensor.type || (tensor.type == DType::kFp8 && !may_be_fp8)) {
      fail(
          "{}: tensor {:?} has type {}, and linocut reads it as F32, BF16 or F16. Start from the "
          "dense model.",
          tensor.origin, name, tensor.type_name);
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

[[noreturn]] void fail_shape(const std::string& name, const StoredTensor& found,
                             const Shape& expected) {
  fail("{}: tensor {:?} has shape {}, and the config calls for {}. Take both from the same model.",
       found.origin, name, found.shape, expected);
}

Binding bind_part(const Weight& weight, const Weight::Part& part, Unclaimed& unclaimed) {
  Binding binding{part.name, weight.kind,
                  unclaimed.claim(part.name, weight.kind == WeightKind::kQuantizable)};
  if (binding.values.shape != part.shape) fail_shape(part.name, binding.values, part.shape);
  if (binding.values.type == DType::kFp8) {
    const StoredTensor scales = unclaimed.claim(part.name + kScaleSuffix, false);
    const Shape by_row{part.shape[0], 1};
    if (scales.elements() != 1 && scales.shape != by_row && scales.shape != Shape{by_row[0]}) {
      fail_shape(part.name + kScaleSuffix, scales, by_row);
    }
    binding.scales = scales;
  }
  binding.weight = weight.tensor;
  return binding;
}

// Parts that run as one product need one type.
void choose_type(std::span<const Binding> parts, Scheme scheme) {
  const auto is_fp8 = [&](const Binding& part) { return part.scales || scheme == Scheme::kFp8; };
  for (const Binding& part : parts) {
    if (is_fp8(part) == is_fp8(parts[0])) continue;
    fail(
        "{}: only one of {:?} and {:?} is quantized, and they run as one layer. Add --quantize "
        "fp8.",
        part.values.origin, parts[0].name, part.name);
  }
  Tensor& weight = *parts[0].weight;
  weight = Tensor::shaped(is_fp8(parts[0]) ? DType::kFp8 : DType::kBf16, weight.rows, weight.cols);
}

}  // namespace

std::vector<Binding> bind(const WeightList& list, const TensorSet& set, Scheme scheme) {
  Unclaimed unclaimed(set, list.optional_prefix());
  std::vector<Binding> bindings;
  for (const Weight& weight : list.weights()) {
    int64_t first = 0;
    for (const Weight::Part& part : weight.parts) {
      bindings.push_back(bind_part(weight, part, unclaimed));
      bindings.back().first = first;
      first += part.shape[0];
    }
    if (weight.kind == WeightKind::kHostTable) *weight.table = bindings.back().values;
    if (weight.kind == WeightKind::kQuantizable) {
      choose_type(std::span(bindings).last(weight.parts.size()), scheme);
    }
  }
  unclaimed.require_all_known(list);
  return bindings;
}

}  // namespace linocut
