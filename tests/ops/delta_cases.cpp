#include <fmt/format.h>

#include <numeric>

#include "rig.h"

namespace linocut::test {
namespace {

struct Sizes {
  int tokens, key_heads, key_dim, value_heads, value_dim;
};

std::vector<double> direction(const double* first, int count) {
  const double length = std::sqrt(std::transform_reduce(first, first + count, first, 1e-6));
  std::vector<double> unit(first, first + count);
  for (double& value : unit) value /= length;
  return unit;
}

// Heads range from forgetting at once to remembering everything, and one token is all zeros.
Case delta_rule(Sizes sizes) {
  return {fmt::format("delta_rule_{}x{}x{}", sizes.tokens, sizes.value_heads, sizes.value_dim),
          [=](Rig& rig) {
            const auto [tokens, key_heads, key_dim, heads, dim] = sizes;
            Matrix inputs = rig.gaussian(tokens, 2 * key_heads * key_dim + heads * dim);
            if (tokens > 2) std::fill_n(&inputs(2, 0), inputs.cols, 0);
            const Operand qkv = rig.put(DType::kBf16, inputs);
            const Operand decay = rig.put(DType::kBf16, rig.gaussian(tokens, heads, 3));
            const Operand strength = rig.put(DType::kBf16, rig.gaussian(tokens, heads, 3));
            const Operand log_rate = rig.put(DType::kF32, rig.gaussian(1, heads, 3, -3));
            const Operand bias = rig.biases(heads);
            Matrix expected{tokens, heads * dim};
            for (int col = 0; col < expected.cols; ++col) {
              const int head = col / dim;
              const int key_col = head * key_heads / heads * key_dim;
              std::vector<double> state(key_dim);
              for (int token = 0; token < tokens; ++token) {
                const auto q = direction(&qkv.values(token, key_col), key_dim);
                const auto k =
                    direction(&qkv.values(token, key_heads * key_dim + key_col), key_dim);
                const double rate =
                    std::log1p(std::exp(decay.values(token, head) + bias.values(0, head)));
                for (double& entry : state)
                  entry *= std::exp(-std::exp(log_rate.values(0, head)) * rate);
                const double error = qkv.values(token, 2 * key_heads * key_dim + col) -
                                     std::inner_product(k.begin(), k.end(), state.begin(), 0.0);
                for (int i = 0; i < key_dim; ++i)
                  state[i] += k[i] * sigmoid(strength.values(token, head)) * error;
                expected(token, col) =
                    std::inner_product(q.begin(), q.end(), state.begin(), 0.0) / std::sqrt(key_dim);
              }
            }
            const Tensor out = rig.blank(DType::kBf16, tokens, expected.cols);
            rig.run(op::DeltaRule{qkv.tensor, key_heads, key_dim, decay.tensor, strength.tensor,
                                  log_rate.tensor, bias.tensor, out});
            rig.expect_close(out, expected, kBf16Error + kF32Error);
          }};
}

}  // namespace

std::vector<Case> delta_cases() {
  return {delta_rule({1, 1, 8, 1, 8}), delta_rule({32, 1, 72, 3, 40}),
          delta_rule({33, 2, 128, 4, 128}), delta_rule({700, 3, 16, 6, 24})};
}

}  // namespace linocut::test
