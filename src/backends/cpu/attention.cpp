#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"

namespace linocut::cpu {
namespace {

constexpr int64_t kQueriesPerTask = 192;

// Below the first `kept` rows.
void widen_all(const Tensor& from, std::vector<float>& to, int64_t kept = 0) {
  to.resize((kept + from.rows) * from.cols);
  for (int64_t row = 0; row < from.rows; ++row)
    widen(from.type, from.row(row), from.cols, &to[(kept + row) * from.cols]);
}

// To the values that `type` can hold, with one scale for each run of them.
void round_in_runs(std::span<float> values, int64_t run, DType type) {
  thread_local std::vector<std::byte> codes;
  codes.resize(run);
  for (size_t first = 0; first < values.size(); first += run) {
    const int64_t count = std::min<int64_t>(run, values.size() - first);
    float scale = 0;
    store_row(&values[first], {type, 1, count, count, codes.data(), &scale}, 0);
    widen(type, codes.data(), count, &values[first]);
    scale_and_shift(&values[first], count, scale, nullptr, nullptr);
  }
}

// softmax(), with weights that are FP8 codes.
LINOCUT_VECTORIZED void coded_softmax(float* x, int64_t count, float scale) {
  const float largest = *std::max_element(x, x + count);
  const float to_code = scale * op::kCodesPerOctave * std::numbers::log2e_v<float>;
  for (int64_t i = 0; i < count; ++i) {
    const float code = (x[i] - largest) * to_code + op::kLargestWeightCode + 0.5F;
    x[i] = std::isnan(code) ? code : from_fp8(code > 0 ? static_cast<uint8_t>(code) : 0);
  }
  scale_and_shift(x, count, 1 / sum(x, count), nullptr, nullptr);
}

void centre(std::vector<float>& keys, int64_t dim) {
  std::vector<float> shift(dim);
  for (size_t at = 0; at < keys.size(); at += dim)
    scale_and_shift(shift.data(), dim, 1, nullptr, &keys[at]);
  scale_and_shift(shift.data(), dim, -1.0F * dim / keys.size(), nullptr, nullptr);
  for (size_t at = 0; at < keys.size(); at += dim)
    scale_and_shift(&keys[at], dim, 1, nullptr, shift.data());
}

void attend(const op::Attention& op, int head, int64_t first, int64_t count) {
  thread_local std::vector<float> queries, keys_or_values, scores;
  const op::Heads& heads = op.heads;
  const int64_t dim = heads.dim;
  const int key_head = heads.key_slot(head);
  const Tensor own = op.qkv.slice_rows(0, op.causal ? first + count : op.qkv.rows);
  const int64_t length = op.prefix.rows + own.rows;
  const auto read_context = [&](int slot) {
    widen_all(op.prefix.slice_cols(slot * dim, dim), keys_or_values);
    widen_all(own.slice_cols(slot * dim, dim), keys_or_values, op.prefix.rows);
  };
  const auto own_rows = [&](int slot) {
    return op.qkv.slice_rows(first, count).slice_cols(slot * dim, dim);
  };

  widen_all(own_rows(heads.query_slot(head)), queries);
  read_context(key_head);
  if (op.packed) {
    round_in_runs(queries, dim, DType::kInt8);
    centre(keys_or_values, dim);
    round_in_runs(keys_or_values, op::kPackedGroup * dim, DType::kInt8);
  }
  scores.resize(count * length);
  multiply({count, length, dim}, queries.data(), keys_or_values.data(), scores.data());
  for (int64_t r = 0; r < count; ++r) {
    float* row = &scores[r * length];
    const int64_t visible = op.causal ? op.prefix.rows + first + r + 1 : length;
    (op.packed ? coded_softmax : softmax)(row, visible, 1 / std::sqrt(static_cast<float>(dim)));
    std::fill(row + visible, row + length, 0.0F);
  }
  std::vector<float>& mixed = queries;
  read_context(key_head + heads.keys);
  if (op.packed) round_in_runs(keys_or_values, length * dim, DType::kFp8);
  multiply({count, dim, length, false}, scores.data(), keys_or_values.data(), mixed.data());
  if (heads.gated) {
    std::vector<float>& gates = scores;
    widen_all(own_rows(heads.query_slot(head) + 1), gates);
    for (size_t i = 0; i < gates.size(); ++i) mixed[i] *= op::sigmoid(gates[i]);
  }
  for (int64_t r = 0; r < count; ++r) {
    store_row(&mixed[r * dim], op.out.slice_cols(head * dim, dim), first + r);
  }
}

}  // namespace

void run(const op::Attention& op) {
  const int64_t tokens = op.out.rows;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int head = 0; head < op.heads.queries; ++head) {
    for (int64_t first = 0; first < tokens; first += kQueriesPerTask) {
      attend(op, head, first, std::min(kQueriesPerTask, tokens - first));
    }
  }
}

void run(const op::Softmax& op) {
#pragma omp parallel for
  for (int64_t row = 0; row < op.out.rows; ++row) {
    thread_local std::vector<float> values;
    widen_all(op.scores.slice_rows(row, 1), values);
    softmax(values.data(), op.out.cols, op.scale);
    store_row(values.data(), op.out, row);
  }
}

}  // namespace linocut::cpu
