#pragma once

#include "checkpoint/weight_list.h"
#include "linocut/model.h"

namespace linocut {

// An FP8 weight's scales stand under its name and this.
constexpr const char* kScaleSuffix = "_scale";

// A stored tensor, matched to its place in a weight.
struct Binding {
  std::string name;
  WeightKind kind;
  StoredTensor values;
  std::optional<StoredTensor> scales;  // of FP8 values
  Tensor* weight = nullptr;            // null for a host table
  int64_t first = 0;                   // row in the weight, or column if that is a vector
};

// Accounts for every tensor on both sides, and gives each weight its final type. Reads no values.
std::vector<Binding> bind(const WeightList& list, const TensorSet& set, Scheme scheme);

}  // namespace linocut
