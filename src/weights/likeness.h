#pragma once

#include <map>
#include <string>
#include <vector>

#include "weights/binding.h"

namespace linocut {

// Tells two precisions of one model from two models, by the first row of each tensor.
class Likeness {
 public:
  // `decoded` is the set, bound with Foreign::kDecode.
  Likeness(const TensorSet& stored, const BoundComponent& decoded);

  // For each weight on average, to the nearest half.
  double bits() const { return bits_; }
  void read_rows();
  // Both must have read their rows.
  bool is_same_model(const Likeness& other) const;

 private:
  struct Sample {
    StoredTensor tensor;
    std::vector<float> row;
  };

  double bits_;
  std::map<std::string, Sample> samples_;
};

}  // namespace linocut
