#pragma once

#include <cstdint>

#include "core/tensor.h"

// Whole rows of host memory, to and from FP32.
namespace linocut {

// FP8 codes come out unscaled.
void widen(DType type, const void* from, int64_t count, float* to);

// Stores one row of an FP32, BF16 or FP8 tensor. An FP8 row gets its own scale, which is not finite
// if some value is not.
void store_row(const float* from, const Tensor& to, int64_t row);

}  // namespace linocut
