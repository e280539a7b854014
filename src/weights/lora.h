#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/adapter_file.h"
#include "weights/weight_list.h"

// Matches an adapter's changes to a model's weights.
namespace linocut {

struct Update {
  Change change;
  // For a bias that the model lacks, this is the layer's matrix.
  const Weight* weight = nullptr;
  std::span<const Weight::Part> parts;  // of the weight, which share the change's rows
  bool in_encoder = false;
  float strength = 1;

  // Such a one runs beside its layer. Any other is merged into the weights.
  bool is_low_rank() const { return change.is_plain_lora() && weight->owner != nullptr; }
};

// Fails by the key of any change that fits no weight. One that the file holds under several names
// is given once: with separate Q, K and V rather than fused, and in diffusers' names.
std::vector<Update> match_adapter(const TensorSet& set, const WeightList& transformer,
                                  const WeightList& text_encoder);

struct AdapterSummary {
  std::string kind;  // "LoRA", "DoRA", "LoKr", "LoHa" or "difference", or several joined by "+"
  int rank = 0;      // the largest, or 0 if no matrix is factored
  int layers = 0;
};

// Empty unless the tensors are a whole adapter's. Neither this nor the next reads any matrix.
std::optional<AdapterSummary> describe_adapter(const TensorSet& set);
// Whether each of its layers is one of this model's, in name and shape.
bool adapter_fits(const TensorSet& set, const WeightList& transformer,
                  const WeightList& text_encoder);

}  // namespace linocut
