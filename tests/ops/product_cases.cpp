#include <fmt/format.h>

#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "core/parallel.h"
#include "rig.h"

namespace linocut::test {
namespace {

using enum DType;

// Hopper keeps about 14 bits of an FP8 sum. This allows it a quarter of the 3.7% that quantizing
// the operands costs anyway.
constexpr double kFp8SumError = 0.037 / 4;

// Each operand is rounded to TF32, which costs it 2^-11 at most.
constexpr double kTf32Error = 0x1p-10;

struct Size {
  int rows, cols, depth;
};

double tolerance(DType in, DType out) {
  if (in == kFp8) return kFp8SumError;
  if (in == kF32) return kTf32Error;
  return out == kF32 ? kF32Error : kBf16Error + kF32Error;
}

std::string name(std::string_view operation, DType type, Size size) {
  return fmt::format("{}_{}_{}x{}x{}", operation,
                     type == kBf16  ? "bf16"
                     : type == kF32 ? "f32"
                     : type == kFp8 ? "fp8"
                                    : "int8",
                     size.rows, size.cols, size.depth);
}

struct Product {
  Operand x, weight;
  Matrix result;
};

// Rows and columns differ in scale, and one token is all zeros. With `outlier`, one token has an
// activation of 66,000, whose results overflow FP16.
Product make_product(Rig& rig, DType type, Size size, bool outlier = false) {
  Matrix x = rig.gaussian(size.rows, size.depth);
  Matrix weight = rig.gaussian(size.cols, size.depth, 1 / std::sqrt(size.depth));
  for (int k = 0; k < size.depth; ++k) {
    for (int row = 0; row < size.rows; ++row) x(row, k) *= row == 2 ? 0 : 0.5 + row % 5 * 0.4;
    for (int col = 0; col < size.cols; ++col)
      weight(col, k) *= (0.5 + col % 7 * 0.3) * (outlier ? 100 : 1);
  }
  if (outlier) x(1, 3) = 66000;
  Product product{rig.put(type, x), rig.put(type, weight), {size.rows, size.cols}};
  parallel_for(size.rows, worker_count(), [&](int64_t row, int) {
    const double* inputs = &product.x.values(row, 0);
    for (int col = 0; col < size.cols; ++col) {
      product.result(row, col) =
          std::transform_reduce(inputs, inputs + size.depth, &product.weight.values(col, 0), 0.0);
    }
  });
  return product;
}

// Four terms of two ranks, with a gap between them, which begin and end inside tiles.
Affine with_low_rank(Rig& rig, Affine layer, Matrix& expected) {
  const int share = expected.cols / 5;
  for (int i = 0; i < LowRank::kMostTerms; ++i) {
    const int rank = LowRank::kRankMultiple * (1 + i % 2);
    const Operand reduced = rig.put(kBf16, rig.gaussian(expected.rows, rank));
    const Operand up = rig.put(kBf16, rig.gaussian(share, rank, 0.2));
    const int first = i == 0 ? 0 : expected.cols - i * share;
    layer.terms[layer.term_count++] = {reduced.tensor, up.tensor, first};
    for (int row = 0; row < expected.rows; ++row) {
      const double* values = &reduced.values(row, 0);
      for (int col = 0; col < share; ++col)
        expected(row, first + col) +=
            std::transform_reduce(values, values + rank, &up.values(col, 0), 0.0);
    }
  }
  return layer;
}

struct Extras {
  bool bias = false;
  bool residual = false;
  bool outlier = false;
  DType out = kBf16;
  bool gelu_and_gate = false;
  bool low_rank = false;
};

// Makes the output, which holds the residual if there is one, and adds the extras to `expected`.
op::Linear add_extras(Rig& rig, const Extras& extras, const Tensor& x, const Tensor& weight,
                      Matrix& expected) {
  const Operand bias = extras.bias ? rig.biases(expected.cols) : Operand();
  const Affine plain{weight, bias.tensor};
  const Affine layer = extras.low_rank ? with_low_rank(rig, plain, expected) : plain;
  const Operand residual =
      extras.residual ? rig.put(extras.out, rig.gaussian(expected.rows, expected.cols)) : Operand();
  const Operand gate = extras.gelu_and_gate ? rig.biases(expected.cols) : Operand();
  for (int64_t row = 0; row < expected.rows; ++row) {
    for (int64_t col = 0; col < expected.cols; ++col) {
      if (extras.bias) expected(row, col) += bias.values(0, col);
      if (extras.gelu_and_gate) {
        const double y = expected(row, col);
        const double inner = std::sqrt(2 / std::numbers::pi) * (y + 0.044715 * y * y * y);
        expected(row, col) = y / 2 * (1 + std::tanh(inner)) * gate.values(0, col);
      }
      if (extras.residual) expected(row, col) += residual.values(row, col);
    }
  }
  return {x,
          layer,
          extras.residual ? residual.tensor : rig.blank(extras.out, expected.rows, expected.cols),
          extras.residual,
          gate.tensor,
          extras.gelu_and_gate};
}

Case linear(std::string_view label, DType type, Size size, Extras extras = {}) {
  return {name(label, type, size), [=](Rig& rig) {
            auto [x, weight, expected] = make_product(rig, type, size, extras.outlier);
            const op::Linear op = add_extras(rig, extras, x.tensor, weight.tensor, expected);
            rig.run(op);
            rig.expect_close(op.out, expected, tolerance(type, extras.out));
          }};
}

// The bounded kind gets a bias, which is large enough to reach its limits.
Case gated(DType type, Size size, op::Gating gating = op::Gating::kSilu) {
  const bool bounded = gating == op::Gating::kBounded;
  return {
      name(bounded ? "bounded" : "gated", type, size), [=](Rig& rig) {
        const auto [x, weight, both] =
            make_product(rig, type, {size.rows, 2 * size.cols, size.depth});
        const Operand bias = bounded ? rig.put(kF32, rig.gaussian(1, both.cols, 15)) : Operand();
        Matrix expected{size.rows, size.cols};
        for (int row = 0; row < size.rows; ++row) {
          for (int col = 0; col < size.cols; ++col) {
            const double a = both(row, col) + (bounded ? bias.values(0, col) : 0);
            const double b =
                both(row, size.cols + col) + (bounded ? bias.values(0, size.cols + col) : 0);
            expected(row, col) = bounded ? 100 * std::tanh(a / 25) * std::tanh(b / 4) * sigmoid(b)
                                         : a * sigmoid(a) * b;
          }
        }
        const Tensor out = rig.blank(kBf16, size.rows, size.cols);
        rig.run(op::GatedLinear{x.tensor, {weight.tensor, bias.tensor}, out, gating});
        rig.expect_close(out, expected, tolerance(type, kBf16));
      }};
}

// With low-rank terms, in one product or with the first half waiting in the result.
Case adapted_gated(DType type, Size size, bool in_halves) {
  return {
      name(in_halves ? "gated_halves" : "gated_low_rank", type, size), [=](Rig& rig) {
        auto [x, weight, both] = make_product(rig, type, {size.rows, 2 * size.cols, size.depth});
        const Affine layer = with_low_rank(rig, {weight.tensor}, both);
        const Operand out = rig.put(kBf16, rig.gaussian(size.rows, size.cols));
        Matrix expected = out.values;
        for (int row = 0; row < size.rows; ++row) {
          for (int col = 0; col < size.cols; ++col) {
            const double a = in_halves ? expected(row, col) : both(row, col);
            expected(row, col) = a * sigmoid(a) * both(row, size.cols + col);
          }
        }
        rig.run(op::GatedLinear{x.tensor, in_halves ? layer.outputs(size.cols, size.cols) : layer,
                                out.tensor, op::Gating::kSilu, in_halves});
        rig.expect_close(out.tensor, expected, tolerance(type, kBf16));
      }};
}

void normalize_and_rotate(double* head, int dim, const double* gain,
                          const std::vector<double>& angles, op::Pairing pairing) {
  const double rms = std::sqrt(std::transform_reduce(head, head + dim, head, 0.0) / dim + 0.01);
  for (int i = 0; i < dim; ++i) head[i] *= gain[i] / rms;
  for (size_t j = 0; j < angles.size(); ++j) {
    double& a = head[pairing == op::Pairing::kAdjacent ? 2 * j : j];
    double& b = head[pairing == op::Pairing::kAdjacent ? 2 * j + 1 : j + angles.size()];
    const std::complex<double> turned = std::complex(a, b) * std::polar(1.0, angles[j]);
    a = turned.real();
    b = turned.imag();
  }
}

// Gated heads turn only their first quarter. With appended rows, there are a bias and low-rank
// terms too.
Case qkv(DType type, int tokens, op::Heads heads, int depth, op::Pairing pairing,
         int appended = 0) {
  const Size size{tokens, heads.qkv_width(), depth};
  return {name(pairing == op::Pairing::kAdjacent ? "qkv_adjacent" : "qkv_halves", type, size),
          [=](Rig& rig) {
            auto [x, weight, expected] = make_product(rig, type, size);
            const Affine layer = add_extras(rig, {.bias = appended > 0, .low_rank = appended > 0},
                                            x.tensor, weight.tensor, expected)
                                     .layer;
            const int pairs = heads.dim / (heads.gated ? 8 : 2);
            const Operand gains[2] = {rig.gains(heads.dim), rig.gains(heads.dim)};
            const Operand positions = rig.put(kF32, rig.gaussian(tokens, 3, 300));
            const Operand frequencies = rig.put(kF32, rig.gaussian(1, pairs, 0.5));
            const op::Rotary rotary{positions.tensor, frequencies.tensor, 3, 9, pairing};
            const int query_slots = heads.gated ? 2 * heads.queries : heads.queries;
            for (int token = 0; token < tokens; ++token) {
              std::vector<double> angles = frequencies.values.values;
              for (int j = 0; j < pairs; ++j)
                angles[j] *= positions.values(token, j < 3 ? 0 : j < 9 ? 1 : 2);
              for (int slot = 0; slot < query_slots + heads.keys; ++slot) {
                if (heads.gated && slot < query_slots && slot % 2 == 1) continue;
                normalize_and_rotate(&expected(token, slot * heads.dim), heads.dim,
                                     &gains[slot < query_slots ? 0 : 1].values(0, 0), angles,
                                     pairing);
              }
            }
            const Operand ready =
                appended > 0 ? rig.put(kBf16, rig.gaussian(appended, size.cols)) : Operand();
            const Tensor out = rig.blank(kBf16, tokens + appended, size.cols);
            rig.run(op::QkvLinear{x.tensor,
                                  layer,
                                  {heads, gains[0].tensor, gains[1].tensor, 0.01F, rotary},
                                  out,
                                  false,
                                  ready.tensor});
            rig.expect_close(out.slice_rows(0, tokens), expected, tolerance(type, kBf16));
            if (appended > 0) rig.expect_close(out.slice_rows(tokens, appended), ready.values, 0);
          }};
}

// Heads without a norm, whose axes may take turns.
Case plain_turns(int dim, bool interleaved) {
  return {
      fmt::format("qkv_without_norm_{}_{}", dim, interleaved), [=](Rig& rig) {
        const op::Heads heads{2, 1, dim};
        auto [x, weight, expected] = make_product(rig, kBf16, {37, heads.qkv_width(), 72});
        const Operand positions = rig.put(kF32, rig.gaussian(37, 3, 30));
        const Operand frequencies = rig.put(kF32, rig.gaussian(1, dim / 2, 0.5));
        for (int token = 0; token < 37; ++token) {
          for (int i = 0; i < 3 * dim / 2; ++i) {
            const int pair = i % (dim / 2);
            const int in_turn = pair % 3 == 1 && pair < 21 ? 1 : pair % 3 == 2 && pair < 30 ? 2 : 0;
            const int axis = interleaved ? in_turn : pair < 21 ? 0 : pair < 30 ? 1 : 2;
            double* first = &expected(token, i / (dim / 2) * dim + pair);
            const auto turned =
                std::complex(first[0], first[dim / 2]) *
                std::polar(1.0, positions.values(token, axis) * frequencies.values(0, pair));
            first[0] = turned.real();
            first[dim / 2] = turned.imag();
          }
        }
        const op::Rotary rotary{positions.tensor,     frequencies.tensor, 21, 30,
                                op::Pairing::kHalves, interleaved};
        const Tensor out = rig.blank(kBf16, 37, heads.qkv_width());
        rig.run(op::QkvLinear{x.tensor, {weight.tensor}, {.heads = heads, .rotary = rotary}, out});
        rig.expect_close(out, expected, tolerance(kBf16, kBf16));
      }};
}

Matrix convolve(const op::Convolution& op, const Matrix& x, const Matrix& weight) {
  const int side = op.taps_per_side();
  const int phases = op.phases_per_side();
  const bool down = op.resampling == op::Resampling::kDown;
  const int width = op.grid.width * phases / (down ? 2 : 1);
  const auto first_tap = [&](int at) { return down ? 2 * at : at / phases - 1 + at % phases; };
  Matrix out{x.rows * phases * phases / (down ? 4 : 1), weight.rows / (phases * phases)};
  parallel_for(out.rows, worker_count(), [&](int64_t pixel, int) {
    const int phase_x = pixel % width % phases;
    const int phase_y = pixel / width % phases;
    for (int tap = 0; tap < side * side; ++tap) {
      const int from_x = first_tap(pixel % width) + tap % side;
      const int from_y = first_tap(pixel / width) + tap / side;
      if (from_x < 0 || from_x >= op.grid.width || from_y < 0 || from_y >= op.grid.height) continue;
      const double* inputs = &x(from_y * op.grid.width + from_x, 0);
      for (int col = 0; col < out.cols; ++col) {
        const double* filter =
            &weight((phase_y * 2 + phase_x) * out.cols + col, tap * weight.cols / (side * side));
        out(pixel, col) += std::transform_reduce(inputs, inputs + x.cols, filter, 0.0);
      }
    }
  });
  return out;
}

Case convolution(Grid grid, int inputs, int outputs, op::Resampling resampling,
                 Extras extras = {.bias = true}, DType type = kBf16) {
  const bool upsample = resampling == op::Resampling::kUp;
  return {fmt::format("{}_{}x{}_{}_to_{}",
                      upsample                              ? "upsample"
                      : resampling == op::Resampling::kDown ? "downsample"
                                                            : "convolution",
                      grid.width, grid.height, inputs, outputs),
          [=](Rig& rig) {
            const int depth = (upsample ? 4 : 9) * round_up(inputs, 8);
            const Operand x = rig.put(type, rig.gaussian(grid.cells(), inputs));
            const Operand weight = rig.put(
                type, rig.gaussian((upsample ? 4 : 1) * outputs, depth, 1 / std::sqrt(depth)));
            Matrix expected =
                convolve({.grid = grid, .resampling = resampling}, x.values, weight.values);
            const op::Linear op = add_extras(rig, extras, x.tensor, weight.tensor, expected);
            rig.run(op::Convolution{op.x, grid, op.layer, resampling, op.out, op.accumulate});
            rig.expect_close(op.out, expected, tolerance(type, extras.out));
          }};
}

}  // namespace

std::vector<Case> product_cases() {
  using enum op::Pairing;
  using enum op::Resampling;
  std::vector<Case> cases;
  for (const DType type : {kBf16, kFp8, kInt8}) {
    for (const int rows : {1, 63, 64, 65, 127, 129, 191, 192, 193}) {
      cases.push_back(linear("linear", type, {rows, 136, 200}));
    }
    cases.insert(
        cases.end(),
        {linear("bias_f32", type, {70, 61, 40}, {.bias = true, .out = kF32}),
         linear("residual", type, {300, 264, 72}, {.bias = true, .residual = true}),
         linear("outlier", type, {40, 96, 256}, {.outlier = true}),
         linear("deep_f32", type, {33, 512, 12288}, {.out = kF32}),
         // Enough tiles for the larger shapes, pairs of blocks and several waves.
         linear("linear", type, {4128, 3840, 136}),
         linear("residual", type, {2000, 1032, 656}, {.residual = true}),
         linear("linear", type, {1050, 3848, 264}), gated(type, {1, 8, 8}),
         gated(type, {26, 9728, 72}), gated(type, {193, 200, 264}), gated(type, {1050, 2056, 136}),
         gated(type, {4128, 1920, 72}), qkv(type, 37, {3, 3, 40}, 120, kAdjacent),
         qkv(type, 37, {4, 2, 24}, 72, kHalves), qkv(type, 200, {3, 3, 128}, 384, kAdjacent),
         qkv(type, 26, {4, 1, 128}, 264, kHalves), qkv(type, 4128, {10, 10, 128}, 72, kAdjacent),
         qkv(type, 500, {32, 8, 128}, 72, kHalves), qkv(type, 70, {2, 2, 128}, 72, kAdjacent, 9),
         qkv(type, 33, {4, 1, 256, true}, 72, kHalves),
         qkv(type, 33, {2, 1, 128, true}, 72, kHalves, 1),
         gated(type, {200, 264, 72}, op::Gating::kBounded),
         adapted_gated(type, {200, 264, 72}, false), adapted_gated(type, {1100, 2056, 72}, true),
         linear("low_rank", type, {1100, 1032, 72}, {.low_rank = true}),
         // Several tiles for each block, some of which have no term.
         linear("low_rank", type, {4128, 3840, 72}, {.low_rank = true}),
         adapted_gated(type, {4128, 1920, 72}, false), linear("linear", type, {500, 288, 72}),
         linear("gelu_gate", type, {300, 264, 72},
                {.bias = true, .residual = true, .gelu_and_gate = true})});
  }
  cases.insert(
      cases.end(),
      {convolution({2, 2}, 8, 8, kDown),
       convolution({34, 26}, 72, 136, kDown),
       convolution({380, 250}, 24, 128, kDown, {.bias = true, .residual = true}),
       convolution({130, 270}, 40, 512, kDown),
       convolution({36, 18}, 36, 96, kDown, {.bias = true, .out = kF32}, kF32),
       convolution({40, 30}, 3, 128, kNone),
       plain_turns(72, false),
       plain_turns(128, false),
       plain_turns(128, true),
       convolution({1, 1}, 8, 8, kNone),
       convolution({17, 13}, 4, 40, kNone),
       convolution({33, 25}, 72, 136, kNone, {.bias = true, .residual = true}),
       convolution({200, 150}, 32, 3, kNone, {.bias = true, .out = kF32}),
       convolution({250, 190}, 24, 128, kNone, {.bias = true, .residual = true}),
       convolution({1, 2}, 8, 8, kUp),
       convolution({19, 13}, 72, 72, kUp),
       convolution({90, 70}, 24, 256, kUp),
       convolution({150, 140}, 24, 144, kNone, {.bias = true, .residual = true}),
       convolution({21, 9}, 40, 72, kUp, {.bias = true, .residual = true}),
       convolution({33, 25}, 36, 96, kNone, {.bias = true, .residual = true, .out = kF32}, kF32),
       convolution({70, 90}, 96, 256, kUp, {.bias = true, .out = kF32}, kF32),
       linear("linear", kF32, {300, 61, 1000}, {.out = kF32})});
  return cases;
}

}  // namespace linocut::test
