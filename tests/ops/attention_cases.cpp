#include <fmt/format.h>
#include <gtest/gtest.h>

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

// For the queries from `first` up to `end`.
Matrix attend(const Matrix& qkv, op::Heads heads, bool causal, int64_t first, int64_t end) {
  const int64_t queries = end - first;
  const int dim = heads.dim;
  const int query_width = heads.gated ? 2 * dim : dim;
  Matrix out{queries, heads.queries * dim};
  parallel_for(queries * heads.queries, worker_count(), [&](int64_t task, int) {
    const int64_t query = task % queries;
    const int head = task / queries;
    const int key_col = heads.queries * query_width + head * heads.keys / heads.queries * dim;
    std::vector<double> weights(causal ? first + query + 1 : qkv.rows);
    const double* q = &qkv(first + query, head * query_width);
    for (size_t key = 0; key < weights.size(); ++key) {
      weights[key] = std::transform_reduce(q, q + dim, &qkv(key, key_col), 0.0);
    }
    softmax(weights.data(), weights.size(), 1 / std::sqrt(dim));
    for (size_t key = 0; key < weights.size(); ++key) {
      for (int i = 0; i < dim; ++i) {
        out(query, head * dim + i) += weights[key] * qkv(key, key_col + heads.keys * dim + i);
      }
    }
    for (int i = 0; heads.gated && i < dim; ++i) out(query, head * dim + i) *= sigmoid(q[dim + i]);
  });
  return out;
}

Tensor keys_and_values(const Tensor& qkv, op::Heads heads) {
  return qkv.slice_cols(heads.first_key() * heads.dim, 2 * heads.keys * heads.dim);
}

// Rows range from flat to peaked. With `harsh`, the keys also share a large offset, grow along the
// sequence so that the largest score keeps moving, and the values overflow FP16. The last `silent`
// tokens get no result.
// The first `prefix` lie elsewhere, and get none either.
Case attention(int tokens, op::Heads heads, bool causal, bool harsh = false, int silent = 0,
               int prefix = 0) {
  return {
      fmt::format("attention_{}x{}x{}_after{}{}{}{}", tokens, heads.queries, heads.dim, prefix,
                  causal ? "_causal" : "", harsh ? "_harsh" : "", heads.gated ? "_gated" : ""),
      [=](Rig& rig) {
        Matrix values = rig.gaussian(tokens, heads.qkv_width());
        for (int token = 0; token < tokens; ++token) {
          for (int col = 0; col < values.cols; ++col) {
            double& value = values(token, col);
            const int head = col / heads.dim;
            if (head < heads.first_key()) {
              value *= token % 4 * 1.5;
            } else if (harsh) {
              value = head < heads.queries + heads.keys ? value * (1 + 8.0 * token / tokens) + 30
                                                        : value * 1e6;
            }
          }
        }
        const Operand qkv = rig.put(DType::kBf16, values);
        const Tensor own = rig.put(DType::kBf16, values).tensor.slice_rows(prefix, tokens - prefix);
        const Tensor out = rig.blank(DType::kBf16, own.rows - silent, heads.queries * heads.dim);
        rig.run(op::Attention{own,
                              heads,
                              causal,
                              out,
                              false,
                              {keys_and_values(qkv.tensor.slice_rows(0, prefix), heads)}});
        const Matrix expected = attend(qkv.values, heads, causal, prefix, tokens - silent);
        // The weights are rounded to BF16, and so is the result.
        rig.expect_close(out, expected, 2 * kBf16Error);
      }};
}

enum class Data : uint8_t { kGaussian, kOffsetKeys, kLeaningValues, kOutliers, kGrowingValues };

// The weight is the identity, and positions are zero, so the heads are the input's own, normalized.
Matrix make_packed_input(Rig& rig, int tokens, op::Heads heads, Data data) {
  Matrix x = rig.gaussian(tokens, heads.qkv_width());
  for (int token = 0; token < tokens; ++token) {
    for (int col = 0; col < x.cols; ++col) {
      const bool value = col >= (heads.queries + heads.keys) * heads.dim;
      const bool key = !value && col >= heads.queries * heads.dim;
      if (data == Data::kOffsetKeys && key) x(token, col) += col % 16 == 0 ? 30 : 0;
      if (data == Data::kLeaningValues && value) x(token, col) += 4;
      if (data == Data::kGrowingValues && value) x(token, col) *= token < tokens / 2 ? 1 : 20;
      if (data == Data::kOutliers && value)
        x(token, col) *= token == 70 ? 1e6 : token / 16 == 2 ? 0 : 1;
    }
  }
  return x;
}

// `sharpness` is the deviation of the scores: 0 gives flat rows, and 4 peaked ones. The last
// `appended` tokens come ready-made, and get no result if they are even in number. The first
// `prefix` are packed apart.
Case packed_attention(int tokens, op::Heads heads, Data data, double sharpness, double tolerance,
                      int appended = 0, int prefix = 0, bool causal = false) {
  return {fmt::format("packed_attention_{}x{}_prefix{}_data{}_sharpness{}", tokens, heads.queries,
                      prefix, static_cast<int>(data), sharpness),
          [=](Rig& rig) {
            const int width = heads.qkv_width();
            auto [x, qkv] = rig.put(DType::kBf16, make_packed_input(rig, tokens, heads, data));
            Matrix identity{width, width};
            for (int i = 0; i < width; ++i) identity(i, i) = 1;
            // An offset of 30 in one channel of 16 makes the norm shrink the rest 7.5 times.
            const double key_gain = data == Data::kOffsetKeys ? 7.5 : 1;
            const Operand gains[2] = {
                rig.put(DType::kF32, rig.gaussian(1, heads.dim, 0.1 * sharpness + 1e-9, sharpness)),
                rig.put(DType::kF32, rig.gaussian(1, heads.dim, 0.1, key_gain))};
            for (size_t at = 0; at < qkv.values.size(); at += heads.dim) {
              const int head = at % width / heads.dim;
              if (head >= heads.queries + heads.keys) continue;
              double* first = &qkv.values[at];
              const double rms = std::sqrt(
                  std::transform_reduce(first, first + heads.dim, first, 0.0) / heads.dim);
              for (int i = 0; i < heads.dim; ++i)
                first[i] *= gains[head < heads.queries ? 0 : 1].values(0, i) / rms;
            }
            const op::Rotary still{rig.put(DType::kF32, {tokens, 3}).tensor,
                                   rig.gains(heads.dim / 2).tensor};
            const auto padded = [&](DType type, int rows, int cols) {
              return rig.blank(type, round_up(rows, op::kPackedPadding), cols).slice_rows(0, rows);
            };
            const Tensor ready = rig.put(DType::kBf16, qkv).tensor;
            op::Prefix earlier;
            if (prefix > 0) {
              earlier = {padded(DType::kU8, prefix, 2 * heads.keys * op::Prefix::kPackedHeadBytes),
                         rig.blank(DType::kF32, 1, heads.keys * heads.dim)};
              rig.run(op::PackPrefix{keys_and_values(ready.slice_rows(0, prefix), heads), earlier});
            }
            const Tensor packed = padded(DType::kBf16, tokens - prefix, width);
            const int own = packed.rows - appended;
            const Tensor out = rig.blank(DType::kBf16, appended % 2 == 0 ? own : packed.rows,
                                         heads.queries * heads.dim);
            rig.run(op::QkvLinear{x.slice_rows(prefix, own),
                                  {rig.put(DType::kBf16, identity).tensor},
                                  {heads, gains[0].tensor, gains[1].tensor, 1e-9F, still},
                                  packed,
                                  true,
                                  ready.slice_rows(prefix + own, appended),
                                  earlier.key_centre});
            rig.run(op::Attention{packed, heads, causal, out, true, earlier});
            rig.expect_close(out, attend(qkv, heads, causal, prefix, prefix + out.rows), tolerance);
          }};
}

// Scores pass through integers, which must not turn a fault into a plausible number.
void check_packed_attention_keeps_faults(Rig& rig) {
  constexpr op::Heads kHeads{1, 1, 128};
  constexpr int kTokens = 200;
  for (int head = 0; head < 3; ++head) {
    Matrix weight = rig.gaussian(kHeads.qkv_width(), 64);
    weight(head * kHeads.dim + 5, 7) = NAN;
    const op::Rotary still{rig.put(DType::kF32, {kTokens, 3}).tensor, rig.gains(64).tensor};
    const Tensor packed =
        rig.blank(DType::kBf16, 2 * op::kPackedPadding, weight.rows).slice_rows(0, kTokens);
    const Tensor out = rig.blank(DType::kBf16, kTokens, kHeads.dim);
    rig.run(op::QkvLinear{rig.put(DType::kBf16, rig.gaussian(kTokens, 64)).tensor,
                          {rig.put(DType::kBf16, weight).tensor},
                          {kHeads, rig.gains(128).tensor, rig.gains(128).tensor, 1e-6F, still},
                          packed,
                          true});
    rig.run(op::Attention{packed, kHeads, false, out, true});
    EXPECT_FALSE(std::isfinite(rig.get(out)(kTokens - 1, 5))) << "from head " << head;
  }
}

// FP8 is off by up to 1/16, and by 2.65% in the mean square. Where values have no mean, nothing
// averages out, so weights and values cost 3.7% together, and the worst row of a few thousand may
// take twice that. INT8 scores add 1% for each unit of sharpness.
std::vector<Case> packed_cases() {
  using enum Data;
  constexpr op::Heads kTwo{2, 2, 128};
  std::vector<Case> cases{{"packed_attention_keeps_faults", check_packed_attention_keeps_faults}};
  for (const int tokens : {1, 15, 17, 95, 96, 97, 192, 193, 577, 673, 1250}) {
    cases.push_back(packed_attention(tokens, kTwo, kGaussian, 1, 0.08));
  }
  for (const int prefix : {1, 95, 96, 200, 576, 577, 1100}) {
    cases.push_back(packed_attention(prefix + 620, kTwo, kOffsetKeys, 1, 0.08, 20, prefix));
    cases.push_back(
        packed_attention(prefix + 130, {4, 2, 128}, kGaussian, 1, 0.08, 0, prefix, true));
    // The two segments get different scales.
    cases.push_back(packed_attention(2 * prefix + 2, kTwo, kGrowingValues, 1, 0.08, 0, prefix));
  }
  cases.insert(cases.end(),
               {packed_attention(700, kTwo, kGaussian, 0, 0.08),
                packed_attention(700, kTwo, kOutliers, 1, 0.0625 + 0.0265 + 0.04, 0, 300),
                packed_attention(700, kTwo, kGaussian, 4, 0.12),
                packed_attention(700, kTwo, kOffsetKeys, 1, 0.08),
                // One token is all of the result, so one weight's worst rounding adds to the rest.
                packed_attention(700, kTwo, kOutliers, 1, 0.0625 + 0.0265 + 0.04),
                packed_attention(1000, {24, 3, 128}, kGaussian, 1, 0.08),
                packed_attention(90, kTwo, kGaussian, 1, 0.08, 26),
                packed_attention(230, kTwo, kOffsetKeys, 1, 0.08, 45),
                packed_attention(600, kTwo, kGaussian, 1, 0.08, 599),
                // Here rounding does average out, and what remains is the bias of a long sum.
                packed_attention(4128, {1, 1, 128}, kLeaningValues, 1, 0.02)});
  return cases;
}

Case softmax_rows(int cols, DType type = DType::kBf16) {
  return {fmt::format("softmax_{}", cols), [=](Rig& rig) {
            auto [scores, expected] = rig.put(DType::kF32, rig.gaussian(5, cols, 20, -3000));
            for (int row = 0; row < 5; ++row) softmax(&expected(row, 0), cols, 0.125);
            const Tensor out = rig.blank(type, 5, cols);
            rig.run(op::Softmax{scores, 0.125F, out});
            rig.expect_close(out, expected, (type == DType::kBf16 ? kBf16Error : 0) + kF32Error);
          }};
}

}  // namespace

std::vector<Case> attention_cases() {
  std::vector<Case> cases = packed_cases();
  for (const int tokens : {1, 31, 64, 65, 79, 80, 81, 127, 128, 129, 176, 177, 192, 193, 385}) {
    cases.push_back(attention(tokens, {2, 2, 128}, false));
    cases.push_back(attention(tokens, {4, 2, 128}, true));
  }
  for (const int prefix : {1, 26, 64, 80, 81, 333}) {
    cases.push_back(attention(prefix + 200, {2, 2, 128}, false, prefix % 2 == 0, 0, prefix));
    cases.push_back(attention(prefix + 130, {4, 2, 136}, true, false, 0, prefix));
  }
  cases.insert(cases.end(),
               {attention(100, {3, 3, 8}, false), attention(100, {3, 1, 40}, true),
                attention(300, {2, 2, 72}, false), attention(700, {2, 2, 128}, false, true),
                attention(700, {2, 1, 128}, true, true),
                // More tasks than a card has multiprocessors.
                attention(750, {72, 72, 16}, false), attention(512, {96, 8, 16}, true),
                attention(4128, {1, 1, 128}, false), softmax_rows(1), softmax_rows(36),
                softmax_rows(4100), softmax_rows(16384), softmax_rows(37, DType::kF32),
                // A last wave in tasks of one consumer, and of two.
                attention(400, {50, 50, 8}, false), attention(380, {90, 90, 8}, false),
                attention(300, {2, 2, 128}, false, false, 115),
                attention(1, {2, 1, 256, true}, true), attention(500, {4, 1, 256, true}, true),
                attention(90, {4, 2, 24, true}, true), attention(200, {2, 2, 136}, false, true)});
  return cases;
}

}  // namespace linocut::test
