#pragma once

#include <cstdint>

// Arithmetic on runs of FP32 values.
namespace linocut::cpu {

// c [rows, cols] = a [rows, depth] * b, where b is [cols, depth] if transposed, else [depth, cols].
struct Product {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  bool transposed = true;
  bool accumulate = false;
};
void multiply(const Product& product, const float* a, const float* b, float* c);

float sum(const float* x, int64_t count);
float sum_of_squares(const float* x, int64_t count);
// x = x * factor * gains + biases, where either vector may be null
void scale_and_shift(float* x, int64_t count, float factor, const float* gains,
                     const float* biases);
void silu(float* x, int64_t count);
void gelu(float* x, int64_t count);
// a = op::Gating::kBounded of a and b
void bounded_gate(float* a, const float* b, int64_t count);
void softmax(float* x, int64_t count, float scale);

}  // namespace linocut::cpu
