#pragma once

#include "checkpoint/weight_list.h"
#include "core/file.h"

namespace linocut {

// One layer's share of a LoRA: its weight gains factor * up * down.
struct LoraTerm {
  const Weight* weight;
  size_t part;        // of the weight
  StoredTensor down;  // [rank, inputs]
  StoredTensor up;    // [the part's outputs, rank]
  float factor;
};

constexpr int kMaxLoraRank = 1024;

// Matches every tensor of the file to a linear layer, or fails by its key.
std::vector<LoraTerm> read_lora(const fs::path& path, const WeightList& transformer,
                                const WeightList& text_encoder);

struct AdapterSummary {
  std::string kind;  // "LoRA", "DoRA", "LoKr", "LoHa" or "difference", or several joined by "+"
  int rank = 0;      // the largest, or 0 if no matrix is factored
  int layers = 0;
};

// Empty unless the tensors are an adapter's. Neither this nor the next reads any values.
std::optional<AdapterSummary> describe_adapter(const TensorSet& set);
// Whether each of its layers is one of this model's, in name and shape.
bool adapter_fits(const TensorSet& set, const WeightList& transformer,
                  const WeightList& text_encoder);

}  // namespace linocut
