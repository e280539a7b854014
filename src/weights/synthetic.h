#pragma once

#include "weights/weight_list.h"

namespace linocut {

// Seeded Gaussian FP32 tensors for every weight in the list, made as they are read. Matrices have
// a variance of one over their inputs, gains lie near 1, and biases near 0.
TensorSet synthetic_tensors(const WeightList& list);

}  // namespace linocut
