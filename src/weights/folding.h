#pragma once

#include "weights/binding.h"

// ComfyUI's layers take no smoothing vector, so there a layer's feeder applies it. The file's
// header keeps the factors, since an adapter is made for the weights as they were.
namespace linocut {

// What can be folded of a smoothing: its large factors, as powers of two, which round nothing.
std::vector<float> foldable(std::vector<float> smoothing);

// Moves each layer's smoothing, which is foldable, into its feeder. Gives the header's record.
Metadata fold_smoothing(const WeightList& list, BoundComponent& component);

// The inverse, for a set with the list's own names.
TensorSet unfolded(TensorSet set, const WeightList& list);

// In FP32, through change(the first element's index, values).
StoredTensor with_values_changed(const StoredTensor& dense,
                                 std::function<void(int64_t, std::span<float>)> change);

}  // namespace linocut
