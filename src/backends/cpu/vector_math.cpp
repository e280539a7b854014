#include "backends/cpu/vector_math.h"

#include <dnnl.h>

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"

namespace linocut::cpu {
namespace {

// exp(x) to 3e-6 of its value, in a form that vectorizes, which std::exp does not. It is 0 below
// -60, since subnormal products would slow the matrix units, and it stops growing at 88.
inline float vector_exp(float x) {
  const float clamped = float_of(select_bits(x > 88, bits_of(88), bits_of(x)));
  constexpr float kRound = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const float shifted = clamped * 1.44269504F + kRound;
  const float r = clamped - (shifted - kRound) * 0.69314718F;
  const float series =
      1 + r * (1 + r * (1 / 2.0F + r * (1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F)))));
  const float value = series * float_of((bits_of(shifted) + 127) << 23);
  return float_of(select_bits(x < -60, 0, bits_of(value)));
}

// tanh(x / limit) * limit. Near zero, the difference in the usual form would lose its digits.
inline float soft_limit(float x, float limit) {
  const float t = x / limit;
  const float near = t * (1 - t * t * (1 / 3.0F - t * t * (2 / 15.0F)));
  const float far = 1 - 2 / (1 + vector_exp(2 * t));
  return limit * float_of(select_bits(t * t < 0.04F, bits_of(near), bits_of(far)));
}

}  // namespace

void multiply(const Product& product, const float* a, const float* b, float* c) {
  const auto [rows, cols, depth, transposed, accumulate] = product;
  const dnnl_status_t status =
      dnnl_sgemm('N', transposed ? 'T' : 'N', rows, cols, depth, 1, a, depth, b,
                 transposed ? depth : cols, accumulate ? 1 : 0, c, cols);
  // No exception may leave a parallel region. The sampler reports what is not finite.
  if (status != dnnl_success) std::fill_n(c, rows * cols, NAN);
}

// Sums are in FP64, so that their accuracy does not depend on the width of the vectors.
LINOCUT_VECTORIZED float sum(const float* x, int64_t count) {
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) total += x[i];
  return total;
}

LINOCUT_VECTORIZED float sum_of_squares(const float* x, int64_t count) {
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) total += double{x[i]} * x[i];
  return total;
}

LINOCUT_VECTORIZED void scale_and_shift(float* __restrict x, int64_t count, float factor,
                                        const float* gains, const float* biases) {
  for (int64_t i = 0; i < count; ++i) {
    x[i] = x[i] * factor * (gains != nullptr ? gains[i] : 1) + (biases != nullptr ? biases[i] : 0);
  }
}

LINOCUT_VECTORIZED void silu(float* x, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) x[i] /= 1 + vector_exp(-x[i]);
}

LINOCUT_VECTORIZED void gelu(float* x, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) x[i] /= 1 + vector_exp(-op::gelu_argument(x[i]));
}

LINOCUT_VECTORIZED void bounded_gate(float* a, const float* b, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    a[i] = soft_limit(a[i], 25) * soft_limit(b[i], 4) / (1 + vector_exp(-b[i]));
  }
}

LINOCUT_VECTORIZED void softmax(float* x, int64_t count, float scale) {
  float largest = x[0];
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) largest = x[i] > largest ? x[i] : largest;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) x[i] = vector_exp((x[i] - largest) * scale);
  scale_and_shift(x, count, 1 / sum(x, count), nullptr, nullptr);
}

}  // namespace linocut::cpu
