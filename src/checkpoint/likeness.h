#pragma once

#include <map>
#include <string>

#include "checkpoint/binding.h"

namespace linocut {

// Tells two precisions of one model from two models, by the first row of each tensor.
class Likeness {
 public:
  // `decoded` is the set, bound with Foreign::kDecode.
  Likeness(const TensorSet& stored, const BoundComponent& decoded);

  // For each weight on average, to the nearest half.
  double bits() const { return bits_; }
  bool is_same_model(const Likeness& other) const;

 private:
  double bits_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace linocut
