#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "rig.h"

namespace linocut::test {
namespace {

void softmax(double* scores, int64_t count, double scale) {
  const double largest = *std::max_element(scores, scores + count);
  std::transform(scores, scores + count, scores,
                 [&](double s) { return std::exp((s - largest) * scale); });
  const double total = std::accumulate(scores, scores + count, 0.0);
  std::transform(scores, scores + count, scores, [&](double weight) { return weight / total; });
}

Matrix attend(const Matrix& qkv, op::Heads heads, bool causal) {
  const int dim = heads.dim;
  Matrix out{qkv.rows, heads.queries * dim};
  parallel_for(qkv.rows * heads.queries, worker_count(), [&](int64_t task, int) {
    const int64_t query = task % qkv.rows;
    const int head = task / qkv.rows;
    const int key_col = (heads.queries + head * heads.keys / heads.queries) * dim;
    std::vector<double> weights(causal ? query + 1 : qkv.rows);
    const double* q = &qkv(query, head * dim);
    for (size_t key = 0; key < weights.size(); ++key) {
      weights[key] = std::transform_reduce(q, q + dim, &qkv(key, key_col), 0.0);
    }
    softmax(weights.data(), weights.size(), 1 / std::sqrt(dim));
    for (size_t key = 0; key < weights.size(); ++key) {
      for (int i = 0; i < dim; ++i) {
        out(query, head * dim + i) += weights[key] * qkv(key, key_col + heads.keys * dim + i);
      }
    }
  });
  return out;
}

// Rows range from flat to peaked. With `harsh`, the keys also share a large offset, grow along the
// sequence so that the largest score keeps moving, and the values overflow FP16.
Case attention(int tokens, op::Heads heads, bool causal, bool harsh = false) {
  return {fmt::format("attention_{}x{}x{}{}{}", tokens, heads.queries, heads.dim,
                      causal ? "_causal" : "", harsh ? "_harsh" : ""),
          [=](Rig& rig) {
            Matrix values = rig.gaussian(tokens, heads.qkv_width());
            for (int token = 0; token < tokens; ++token) {
              for (int col = 0; col < values.cols; ++col) {
                double& value = values(token, col);
                const int head = col / heads.dim;
                if (head < heads.queries) {
                  value *= token % 4 * 1.5;
                } else if (harsh) {
                  value = head < heads.queries + heads.keys
                              ? value * (1 + 8.0 * token / tokens) + 30
                              : value * 1e6;
                }
              }
            }
            const Operand qkv = rig.put(DType::kBf16, values);
            const Tensor out = rig.blank(DType::kBf16, tokens, heads.queries * heads.dim);
            rig.run(op::Attention{qkv.tensor, heads, causal, out});
            // The weights are rounded to BF16, and so is the result.
            rig.expect_close(out, attend(qkv.values, heads, causal), 2 * kBf16Error);
          }};
}

Case softmax_rows(int cols) {
  return {fmt::format("softmax_{}", cols), [=](Rig& rig) {
            auto [scores, expected] = rig.put(DType::kF32, rig.gaussian(5, cols, 20, -3000));
            for (int row = 0; row < 5; ++row) softmax(&expected(row, 0), cols, 0.125);
            const Tensor out = rig.blank(DType::kBf16, 5, cols);
            rig.run(op::Softmax{scores, 0.125F, out});
            rig.expect_close(out, expected, kBf16Error + kF32Error);
          }};
}

}  // namespace

std::vector<Case> attention_cases() {
  std::vector<Case> cases;
  for (const int tokens : {1, 31, 64, 65, 79, 80, 81, 127, 128, 129, 176, 177, 192, 193, 385}) {
    cases.push_back(attention(tokens, {2, 2, 128}, false));
    cases.push_back(attention(tokens, {4, 2, 128}, true));
  }
  cases.insert(cases.end(),
               {attention(100, {3, 3, 8}, false), attention(100, {3, 1, 40}, true),
                attention(300, {2, 2, 72}, false), attention(700, {2, 2, 128}, false, true),
                attention(700, {2, 1, 128}, true, true),
                // More tasks than a card has multiprocessors.
                attention(750, {72, 72, 16}, false), attention(512, {96, 8, 16}, true),
                attention(4128, {1, 1, 128}, false), softmax_rows(1), softmax_rows(36),
                softmax_rows(4100), softmax_rows(16384)});
  return cases;
}

}  // namespace linocut::test
