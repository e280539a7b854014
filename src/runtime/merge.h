#pragma once

#include <map>
#include <span>
#include <vector>

#include "catalog/open_model.h"
#include "weights/lora.h"

namespace linocut {

// A bound model with updates in its weights, for as long as this lives. They are added as the
// weights are read, under the model's own smoothing and rotation, so the weights must load again
// after this is made, and after it has gone.
class Merge {
 public:
  Merge(const OpenModel& model, std::span<const Update> updates, Observer& observer);
  Merge(const Merge&) = delete;
  Merge& operator=(const Merge&) = delete;
  ~Merge() { swap_with_model(); }

  // In place of the model's own.
  const std::vector<BoundComponent>& components() const { return components_; }

 private:
  void merge_into(BoundComponent& component, std::span<const Update* const> updates,
                  Observer& observer);
  void add_missing_bias(BoundComponent& component, const Weight& matrix);
  void swap_with_model();

  std::vector<BoundComponent> components_;
  // Members of the model, each with the value that it does not have now.
  std::map<Tensor*, Tensor> tensors_;
  std::map<StoredTensor*, StoredTensor> tables_;
};

}  // namespace linocut
