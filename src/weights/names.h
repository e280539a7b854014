#pragma once

#include "weights/weight_list.h"

namespace linocut {

// Neighbouring parts of a weight that are one tensor under some naming.
struct PartGroup {
  std::string name;
  std::span<const Weight::Part> parts;

  Shape shape() const;
};

// `naming` counts as in WeightList::aliases_of().
std::vector<PartGroup> group_parts(const WeightList& list, const Weight& weight, size_t naming);

// Gives a file's tensors the list's names and shapes: without prefixes, with fused layers split,
// and without padding or dimensions of one. What does not match stays as it is.
TensorSet with_own_names(TensorSet set, const WeightList& list);

}  // namespace linocut
