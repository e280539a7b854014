#pragma once

#include <cstdint>

#include "core/tensor.h"

// Whole rows of host memory, to and from FP32.
namespace linocut {

// Codes come out without their row's scale. A type with blocks takes one whole row.
void widen(DType type, const void* from, int64_t count, float* to);

// NaN if any value is.
float largest_magnitude(const float* values, int64_t count);

bool has_fp8_nan(const uint8_t* codes, int64_t count);

// Multiplies each run of `group` values by the Hadamard matrix. The group is 1, 4, 16, 64 or 256.
void rotate(float* values, int64_t count, int group);

// An FP8 or INT8 row gets its own scale, which is not finite if some value is not. An FP4 row
// takes the scale that it already has.
void store_row(const float* from, const Tensor& to, int64_t row);

// To FP8, with a scale that is a power of two, so that values of four significant bits stay exact.
void store_fp8_row_exactly(const float* from, const Tensor& to, int64_t row);

}  // namespace linocut
