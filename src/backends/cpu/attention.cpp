#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"

namespace linocut::cpu {
namespace {

constexpr int64_t kQueriesPerTask = 192;

void widen_all(const Tensor& from, std::vector<float>& to) {
  to.resize(from.rows * from.cols);
  for (int64_t row = 0; row < from.rows; ++row) {
    widen(from.type, from.row(row), from.cols, &to[row * from.cols]);
  }
}

void attend(const op::Attention& op, int head, int64_t first, int64_t count) {
  thread_local std::vector<float> queries, keys_or_values, scores;
  const op::Heads& heads = op.heads;
  const int64_t dim = heads.dim;
  const int key_head = heads.queries + head / (heads.queries / heads.keys);
  const int64_t length = op.causal ? first + count : op.qkv.rows;
  const Tensor context = op.qkv.slice_rows(0, length);

  widen_all(op.qkv.slice_rows(first, count).slice_cols(head * dim, dim), queries);
  widen_all(context.slice_cols(key_head * dim, dim), keys_or_values);
  scores.resize(count * length);
  multiply({count, length, dim}, queries.data(), keys_or_values.data(), scores.data());
  for (int64_t r = 0; r < count; ++r) {
    float* row = &scores[r * length];
    const int64_t visible = op.causal ? first + r + 1 : length;
    softmax(row, visible, 1 / std::sqrt(static_cast<float>(dim)));
    std::fill(row + visible, row + length, 0.0F);
  }
  std::vector<float>& mixed = queries;
  widen_all(context.slice_cols((key_head + heads.keys) * dim, dim), keys_or_values);
  multiply({count, dim, length, false}, scores.data(), keys_or_values.data(), mixed.data());
  for (int64_t r = 0; r < count; ++r) {
    store_row(&mixed[r * dim], op.out.slice_cols(head * dim, dim), first + r);
  }
}

}  // namespace

void run(const op::Attention& op) {
  const int64_t tokens = op.qkv.rows;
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
