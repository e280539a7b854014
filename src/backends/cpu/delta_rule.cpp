#include <cmath>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"

namespace linocut::cpu {
namespace {

constexpr int kMaxDim = op::DeltaRule::kMaxDim;

void read_direction(const Tensor& head, int token, float length, float* to) {
  widen(head.type, head.row(token), head.cols, to);
  const float factor = length / std::sqrt(sum_of_squares(to, head.cols) + op::DeltaRule::kEps);
  scale_and_shift(to, head.cols, factor, nullptr, nullptr);
}

LINOCUT_VECTORIZED void run_head(const op::DeltaRule& op, int head) {
  const int keys = op.key_dim;
  const int values = op.value_dim();
  const int key_head = head / (op.value_heads() / op.key_heads);
  const Tensor value_head = op.qkv.slice_cols(2 * op.key_heads * keys + head * values, values);
  std::vector<float> state(keys * values);
  for (int token = 0; token < op.out.rows; ++token) {
    float query[kMaxDim], key[kMaxDim], error[kMaxDim], result[kMaxDim] = {};
    read_direction(op.qkv.slice_cols(key_head * keys, keys), token, 1 / std::sqrt(keys), query);
    read_direction(op.qkv.slice_cols((op.key_heads + key_head) * keys, keys), token, 1, key);
    widen(value_head.type, value_head.row(token), values, error);
    const auto [kept, strength] = rates_of(op, token, head);
    for (int i = 0; i < keys; ++i) {
      for (int j = 0; j < values; ++j) error[j] -= kept * key[i] * state[i * values + j];
    }
    for (int i = 0; i < keys; ++i) {
      for (int j = 0; j < values; ++j) {
        float& entry = state[i * values + j];
        entry = kept * entry + strength * key[i] * error[j];
        result[j] += query[i] * entry;
      }
    }
    store_row(result, op.out.slice_cols(head * values, values), token);
  }
}

}  // namespace

void run(const op::DeltaRule& op) {
#pragma omp parallel for
  for (int head = 0; head < op.value_heads(); ++head) run_head(op, head);
}

}  // namespace linocut::cpu
