#include "runtime/merge.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "weights/delta.h"
#include "weights/requantize.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

// A delta, from the row at which one part of its weight starts.
struct Share {
  std::shared_ptr<const Delta> delta;
  int64_t first;
};

using Shares = std::map<std::string, std::vector<Share>>;  // by the part's name

std::string name_of(const Weight::Part& part, bool is_bias) {
  return is_bias ? part.name.substr(0, part.name.rfind('.')) + ".bias" : part.name;
}

// The unchanged weights of a component, as FP32 matrices that read by rows.
class DenseWeights {
 public:
  explicit DenseWeights(const BoundComponent& component) {
    for (const Binding& binding : component.fixed) {
      const bool is_table = binding.kind == WeightKind::kHostTable;
      tensors_[binding.name] = is_table ? binding.values.for_random_access() : binding.values;
    }
    for (const BoundLayer& layer : component.layers) {
      for (size_t i = 0; i < layer.names.size(); ++i)
        tensors_[layer.bindings[i].name] = layer.weights_of(i);
    }
  }

  StoredTensor operator[](const std::string& name) const {
    const StoredTensor& tensor = tensors_.at(name);
    // A checksum takes a vector as one row.
    if (tensor.shape.size() == 2) return tensor;
    return in_memory(tensor.origin, as_matrix(tensor.shape), tensor.read_all());
  }

 private:
  std::map<std::string, StoredTensor> tensors_;
};

Shares share_out(std::span<const Update* const> updates, const DenseWeights& dense,
                 Observer& observer) {
  std::vector<std::shared_ptr<const Delta>> deltas(updates.size());
  stream(updates.size(), "read adapters", observer, [&](int64_t i) {
    const Update& update = *updates[i];
    std::vector<StoredTensor> weight;
    for (const Weight::Part& part : update.parts)
      weight.push_back(dense[name_of(part, update.change.is_bias)]);
    deltas[i] = std::make_shared<Delta>(update.change, update.strength, weight);
  });
  Shares shares;
  for (size_t i = 0; i < updates.size(); ++i) {
    int64_t first = 0;
    for (const Weight::Part& part : updates[i]->parts) {
      shares[name_of(part, updates[i]->change.is_bias)].push_back({deltas[i], first});
      first += part.shape[0];
    }
  }
  return shares;
}

// Each delta is of the unchanged weight, so their order does not matter.
StoredTensor with_shares(const StoredTensor& stored, const StoredTensor& dense,
                         const std::vector<Share>& shares) {
  StoredTensor merged =
      computed(stored.origin, stored.shape, [=](int64_t first, std::span<float> to) {
        const Scratch weight(to.size());
        dense.read_floats(first * dense.shape[1], weight);
        std::copy_n(weight.data(), to.size(), to.data());
        for (const Share& share : shares) share.delta->add(share.first + first, weight, to);
      });
  merged.type_name = stored.type_name;
  return merged;
}

}  // namespace

Merge::Merge(const OpenModel& model, std::span<const Update> updates, Observer& observer)
    : components_(model.components()) {
  for (BoundComponent& component : components_) {
    std::vector<const Update*> own;
    for (const Update& update : updates) {
      if (component.name == (update.in_encoder ? kTextEncoder : kTransformer))
        own.push_back(&update);
    }
    if (!own.empty()) merge_into(component, own, observer);
  }
  swap_with_model();
}

void Merge::add_missing_bias(BoundComponent& component, const Weight& matrix) {
  Tensor* bias = &matrix.owner->bias;
  if (!tensors_.try_emplace(bias, Tensor::shaped(DType::kF32, 1, matrix.tensor->rows)).second)
    return;
  int64_t first = 0;
  for (const Weight::Part& part : matrix.parts) {
    const int64_t count = part.shape[0];
    component.fixed.push_back({.name = name_of(part, true),
                               .kind = WeightKind::kVector,
                               .values = in_memory("a bias", {count}, std::vector<float>(count)),
                               .weight = bias,
                               .first = first});
    first += count;
  }
}

void Merge::merge_into(BoundComponent& component, std::span<const Update* const> updates,
                       Observer& observer) {
  for (const Update* update : updates) {
    if (update->change.is_bias && update->weight->owner != nullptr)
      add_missing_bias(component, *update->weight);
  }
  const DenseWeights dense(component);
  Shares shares = share_out(updates, dense, observer);
  const auto merged = [&](const Binding& binding) {
    return with_shares(binding.values, dense[binding.name], shares[binding.name]);
  };
  for (Binding& binding : component.fixed) {
    if (!shares.contains(binding.name)) continue;
    if (binding.kind != WeightKind::kHostTable) {
      binding.values = merged(binding);
      continue;
    }
    const auto changes_it = [&](const Update* update) {
      return update->parts[0].name == binding.name;
    };
    tables_[(*std::ranges::find_if(updates, changes_it))->weight->table] = merged(binding);
  }
  for (BoundLayer& layer : component.layers) {
    for (size_t i = 0; i < layer.names.size(); ++i) {
      Layer& runs = layer.layer_of(i);
      const DType type = type_for_changes(runs);
      if (type != runs.weight.type && shares.contains(layer.bindings[i].name))
        tensors_[&runs.weight] = Tensor::shaped(type, runs.weight.rows, runs.weight.cols);
    }
    // A matrix has one type, so a part that no update reaches may have to follow the others.
    for (size_t i = 0; i < layer.names.size(); ++i) {
      Binding& part = layer.bindings[i];
      if (!shares.contains(part.name) && !tensors_.contains(part.weight)) continue;
      part.column_factors = inverse_of(layer.smoothing_of(i));
      part.rotation = layer.layer_of(i).input.rotation;
      part.values = merged(part);
      part.scales.reset();
      if (const DType type = type_for_changes(layer.layer_of(i)); is_quantized(type))
        requantize(part, type);
    }
  }
}

void Merge::swap_with_model() {
  for (auto& [member, other] : tensors_) std::swap(*member, other);
  for (auto& [member, other] : tables_) std::swap(*member, other);
}

}  // namespace linocut
