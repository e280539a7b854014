#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "rig.h"

namespace linocut::test {
namespace {

using enum DType;

constexpr float kEps = 1e-5F;

Matrix normalized(Matrix x, const Matrix& gain, bool centred) {
  for (int64_t row = 0; row < x.rows; ++row) {
    double* first = &x(row, 0);
    const double mean = centred ? std::accumulate(first, first + x.cols, 0.0) / x.cols : 0;
    std::for_each(first, first + x.cols, [&](double& value) { value -= mean; });
    const double rms =
        std::sqrt(std::transform_reduce(first, first + x.cols, first, 0.0) / x.cols + kEps);
    for (int64_t col = 0; col < x.cols; ++col) x(row, col) *= gain(0, col) / rms;
  }
  return x;
}

// Ordinary rows stand beside one of zeros, one with 66,000 in it, one past FP16's range and one
// so small that eps matters.
Matrix harsh_rows(Rig& rig, int cols) {
  Matrix rows = rig.gaussian(7, cols, 1, 0.3);
  for (int col = 0; col < cols; ++col) {
    rows(1, col) = 0;
    rows(4, col) *= 1e6;
    rows(5, col) *= 1e-3;
  }
  rows(2, cols - 1) = 66000;
  return rows;
}

// Each row's scale must map its largest magnitude to the largest code, and each code must be a
// nearest one.
void expect_quantized(Rig& rig, const Tensor& out, const Matrix& expected) {
  std::vector<double> levels;
  for (int code = 1; code < 127; ++code)
    levels.push_back(out.type == kFp8 ? decode_fp8(code) / 448 : code / 127.0);
  levels.push_back(1);
  const Matrix found = rig.get(out);
  for (int64_t row = 0; row < expected.rows; ++row) {
    double largest = 0;
    for (int64_t col = 0; col < expected.cols; ++col)
      largest = std::max(largest, std::abs(expected(row, col)));
    for (int64_t col = 0; col < expected.cols; ++col) {
      const double magnitude = std::abs(expected(row, col));
      double least = magnitude;
      for (const double level : levels)
        least = std::min(least, std::abs(level * largest - magnitude));
      // FP32's error in a sum that cancels is a share of its terms, not of the result.
      ASSERT_LE(std::abs(found(row, col) - expected(row, col)),
                least + 1e-6 * (magnitude + largest))
          << "at " << row << ", " << col;
    }
  }
}

// By the definition: a Kronecker power of the 4x4 matrix of ones with -1 on the anti-diagonal.
Matrix smoothed_and_rotated(const Matrix& x, Matrix factors, int group) {
  for (size_t i = x.cols; i < factors.values.size(); ++i)
    factors.values[i] *= factors.values[i - x.cols];
  Matrix out{x.rows * factors.rows, x.cols};
  for (int i = 0; i < group; ++i) {
    for (int j = 0; j < group; ++j) {
      double entry = 1;
      for (int place = 1; place < group; place *= 4)
        entry *= i / place % 4 + j / place % 4 == 3 ? -0.5 : 0.5;
      for (size_t at = 0; at < out.values.size(); at += group) {
        const size_t copy = at / x.values.size();
        out.values[at + i] +=
            entry * x.values[at % x.values.size() + j] * factors(copy, at % x.cols + j);
      }
    }
  }
  return out;
}

struct Parts {
  bool branch = false;
  bool norm = false;
  bool centred = false;
  std::optional<DType> out;
  int rotation = 0;  // with smoothing
  bool bias = false;
  bool silu = false;
  int copies = 1;
};

Case row_pass(std::string_view label, int cols, Parts parts) {
  return {fmt::format("{}_{}", label, cols), [=](Rig& rig) {
            auto [x, expected] = rig.put(kBf16, harsh_rows(rig, cols));
            op::RowPass op{.x = x};
            if (parts.branch) {
              const Operand branch = rig.put(kBf16, harsh_rows(rig, cols));
              const Operand gain = rig.gains(cols);
              op.branch = {branch.tensor, {gain.tensor, kEps}};
              const Matrix added = normalized(branch.values, gain.values, false);
              for (size_t i = 0; i < added.values.size(); ++i)
                expected.values[i] += added.values[i];
            }
            const Matrix stream = expected;
            if (parts.norm) {
              const Operand gain = rig.gains(cols);
              op.norm = {gain.tensor, kEps, parts.centred};
              expected = normalized(expected, gain.values, parts.centred);
              const Operand bias = parts.bias ? rig.biases(cols) : Operand();
              op.norm.bias = bias.tensor;
              op.norm.silu = parts.silu;
              for (size_t i = 0; i < expected.values.size(); ++i) {
                double& value = expected.values[i];
                if (parts.bias) value += bias.values(0, i % cols);
                if (parts.silu) value *= sigmoid(value);
              }
            }
            if (parts.rotation > 0) {
              const Operand factors = rig.put(kF32, rig.gaussian(parts.copies, cols, 0.5, 1));
              op.form = {*parts.out, factors.tensor, parts.rotation};
              expected = smoothed_and_rotated(expected, factors.values, parts.rotation);
            }
            if (parts.out) op.out = rig.blank(*parts.out, expected.rows, cols);
            rig.run(op);
            rig.expect_close(x, stream, parts.branch ? kBf16Error + kF32Error : 0);
            if (parts.out == kBf16) rig.expect_close(op.out, expected, kBf16Error + kF32Error);
            if (parts.out && is_quantized(*parts.out)) expect_quantized(rig, op.out, expected);
          }};
}

// Every BF16 value up to 448, in rows whose scale is exactly 1, must get the host's code.
void check_every_fp8_code(Rig& rig) {
  Matrix values{2, 17384};
  for (int col = 0; col < values.cols; ++col) {
    values(0, col) = std::min(448.0F, std::bit_cast<float>(static_cast<uint32_t>(col) << 16));
    values(1, col) = -values(0, col);
  }
  const Tensor out = rig.blank(kFp8, values.rows, values.cols);
  rig.run(op::RowPass{.x = rig.put(kBf16, values).tensor, .out = out});
  EXPECT_EQ(rig.get(out).values, rig.put(kFp8, values).values.values);
}

// Saturation must not turn a fault into a plausible number.
void check_quantizing_keeps_faults(Rig& rig) {
  Matrix values = rig.gaussian(2, 64);
  values(0, 9) = NAN;
  values(1, 9) = INFINITY;
  for (const DType type : {kFp8, kInt8}) {
    const Tensor out = rig.blank(type, 2, 64);
    rig.run(op::RowPass{.x = rig.put(kBf16, values).tensor, .out = out});
    EXPECT_FALSE(std::isfinite(rig.get(out)(0, 9)));
    EXPECT_FALSE(std::isfinite(rig.get(out)(1, 9)));
  }
}

Case expand_fp8(int cols) {
  return {fmt::format("expand_fp8_{}", cols), [=](Rig& rig) {
            const auto [weight, expected] = rig.put(kFp8, harsh_rows(rig, cols));
            const Tensor out = rig.blank(kBf16, weight.rows, cols);
            rig.run(op::Expand{weight, out});
            rig.expect_close(out, expected, kBf16Error);
          }};
}

// Each value must be within half a step of an INT8 grid that spans the row's largest block.
// Each value must be a nearest one. FP8's step is a power of two that wastes no octave.
Case expand_fp4(int cols, DType type) {
  return {fmt::format("expand_fp4_to_{}_{}", name_of(type), cols), [=](Rig& rig) {
            const auto [weight, expected] = rig.random_fp4(23, cols);
            const Tensor out = rig.blank(type, weight.rows, cols);
            rig.run(op::Expand{weight, out});
            const Matrix found = rig.get(out);
            const Matrix bytes =
                rig.get({kU8, weight.rows, cols * 9 / 16, weight.row_bytes, weight.data});
            for (int64_t row = 0; row < found.rows; ++row) {
              const double block =
                  *std::max_element(&bytes(row, cols / 2), &bytes(row, 0) + bytes.cols);
              const double largest = 6 * decode_fp8(block) * 0.01 * (1 + row % 3);
              for (int col = 0; col < cols; ++col) {
                const double in_fp8 =
                    std::max(std::abs(expected(row, col)) / 17, largest / 224 * 0x1p-10);
                ASSERT_NEAR(found(row, col), expected(row, col),
                            type == kInt8 ? 0.5001 * largest / 127 : in_fp8 * 1.0001)
                    << "at " << row << ", " << col;
              }
            }
          }};
}

// Random bytes, less a bit of the exponent, so that no float is infinite. The host's decoding is
// the reference here, and the tests of each dialect hold that to the format's writer.
Case expand_as_on_the_host(DType type, int cols) {
  std::string name = fmt::format("expand_{}_to_bf16_{}", name_of(type), cols);
  std::ranges::replace(name, '-', '_');
  return {name, [=](Rig& rig) {
            Matrix expected{5, cols};
            const Tensor weight = rig.blank(type, expected.rows, cols);
            rig.fill(weight, [&](const Tensor& host) {
              std::mt19937 random(cols);
              std::vector<float> values(cols);
              for (int row = 0; row < host.rows; ++row) {
                std::generate_n(host.row<uint8_t>(row), host.row_bytes, [&] {
                  return random() & ~(type == kMxFp8 ? 0x80 : 0) & ~(row % 2 == 0 ? 0x40 : 0x20);
                });
                widen(type, host.row(row), cols, values.data());
                host.scales[row] = 1 + row;
                for (int col = 0; col < cols; ++col) expected(row, col) = values[col] * (1.0 + row);
              }
            });
            const Tensor out = rig.blank(kBf16, expected.rows, cols);
            rig.run(op::Expand{weight, out});
            rig.expect_close(out, expected, kBf16Error);
          }};
}

Case group_norm(int pixels, int channels, int groups, bool silu, double mean = 0.5,
                DType type = kBf16) {
  return {fmt::format("group_norm_{}x{}", pixels, channels), [=](Rig& rig) {
            Matrix values = rig.gaussian(pixels, channels, 1, mean);
            for (size_t i = 0; i < values.values.size(); ++i)
              values.values[i] += i % channels % 5 + 3.0 * i / values.values.size();
            auto [x, expected] = rig.put(type, values);
            const Operand gain = rig.gains(channels);
            const Operand bias = rig.biases(channels);
            const int width = channels / groups;
            for (int first = 0; first < channels; first += width) {
              const auto at = [&, &matrix = expected](int i) -> double& {
                return matrix(i / width, first + i % width);
              };
              const int count = pixels * width;
              double centre = 0;
              double variance = 0;
              for (int i = 0; i < count; ++i) centre += at(i) / count;
              for (int i = 0; i < count; ++i) variance += std::pow(at(i) - centre, 2) / count;
              for (int i = 0; i < count; ++i) {
                const double y = (at(i) - centre) / std::sqrt(variance + kEps) *
                                     gain.values(0, first + i % width) +
                                 bias.values(0, first + i % width);
                at(i) = silu ? y / (1 + std::exp(-y)) : y;
              }
            }
            const Tensor out = silu ? x : rig.blank(type, pixels, channels);
            rig.run(op::GroupNorm{x, groups, kEps, gain.tensor, bias.tensor, silu, out});
            rig.expect_close(out, expected, (type == kBf16 ? kBf16Error : 0) + kF32Error);
          }};
}

Case map(const char* label, op::Function function, double (*reference)(double), DType from,
         DType to) {
  return {fmt::format("map_{}", label), [=](Rig& rig) {
            auto [x, expected] = rig.put(from, rig.gaussian(9, 301, 4));
            const Operand gain = rig.gains(301);
            for (size_t i = 0; i < expected.values.size(); ++i) {
              expected.values[i] = reference(expected.values[i]) * gain.values(0, i % 301);
            }
            const Tensor out = rig.blank(to, 9, 301);
            rig.run(op::Map{x, function, gain.tensor, out});
            rig.expect_close(out, expected, to == kF32 ? 1e-6 : kBf16Error);
          }};
}

void check_map_by_element(Rig& rig) {
  const auto draw = [&] { return rig.put(kBf16, rig.gaussian(300, 32)); };
  const Operand x = draw();
  const Operand gain = draw();
  auto [sums, expected] = draw();
  for (size_t i = 0; i < expected.values.size(); ++i)
    expected.values[i] += x.values.values[i] * gain.values.values[i];
  rig.run(op::Map{.x = x.tensor, .gain = gain.tensor, .out = sums, .bias = sums});
  rig.expect_close(sums, expected, kBf16Error);
}

void check_repeated_row(Rig& rig) {
  const Operand row = rig.put(kBf16, rig.gaussian(1, 40));
  const Tensor out = rig.blank(kF32, 3, 40);
  rig.run(op::Map{.x = row.tensor.repeat_row(3), .out = out});
  for (int i = 0; i < 3; ++i) rig.expect_close(out.slice_rows(i, 1), row.values, 0);
}

Case weighted_sum(int count) {
  return {fmt::format("weighted_sum_{}", count), [=](Rig& rig) {
            op::WeightedSum sum{.fault = rig.put(kF32, {1, 1}).tensor, .count = count};
            Matrix expected{35, 20};
            for (int term = 0; term < count; ++term) {
              const Operand operand = rig.put(kF32, rig.gaussian(35, 20));
              sum.terms[term] = operand.tensor;
              sum.weights[term] = 3.5F - term;
              for (size_t i = 0; i < expected.values.size(); ++i)
                expected.values[i] += sum.weights[term] * operand.values.values[i];
            }
            sum.out = sum.terms[count / 2];
            rig.run(sum);
            rig.expect_close(sum.out, expected, 1e-6);
            EXPECT_EQ(rig.get(sum.fault)(0, 0), 0);

            expected(34, 19) = count > 1 ? NAN : INFINITY;
            sum.terms[count - 1] = rig.put(kF32, expected).tensor;
            rig.run(sum);
            EXPECT_EQ(rig.get(sum.fault)(0, 0), 1);
          }};
}

void check_pixels(Rig& rig) {
  auto [x, values] = rig.put(kF32, rig.gaussian(333, 3));
  const Tensor out = rig.blank(kU8, 1, 999);
  const Tensor fault = rig.put(kF32, {1, 1}).tensor;
  rig.run(op::ToPixels{x, out, fault});
  const Matrix found = rig.get(out);
  for (int i = 0; i < 999; ++i) {
    ASSERT_NEAR(found.values[i], 255 * std::clamp(values.values[i] / 2 + 0.5, 0.0, 1.0), 0.5001);
  }
  rig.run(op::ToPixels{x, out, fault, /*truncate=*/true});
  const Matrix cut = rig.get(out);
  for (int i = 0; i < 999; ++i) {
    ASSERT_NEAR(cut.values[i] + 0.5, 255 * std::clamp(values.values[i] / 2 + 0.5, 0.0, 1.0),
                0.5001);
  }
  EXPECT_EQ(rig.get(fault)(0, 0), 0);
  values(332, 2) = NAN;
  rig.run(op::ToPixels{rig.put(kF32, values).tensor, out, fault});
  EXPECT_EQ(rig.get(fault)(0, 0), 1);
}

}  // namespace

std::vector<Case> row_cases() {
  using enum op::Function;
  std::vector<Case> cases{
      {"every_fp8_code", check_every_fp8_code},
      {"quantizing_keeps_faults", check_quantizing_keeps_faults},
      group_norm(1, 8, 2, true),
      group_norm(35, 24, 4, false),
      group_norm(4100, 96, 32, true),
      group_norm(70000, 128, 32, true, 100),
      group_norm(50, 2048, 1, false),
      group_norm(3000, 96, 32, true, 0.5, kF32),
      map(
          "identity", kIdentity, [](double x) { return x; }, kF32, kBf16),
      map(
          "silu", kSilu, [](double x) { return x / (1 + std::exp(-x)); }, kBf16, kF32),
      map(
          "one_plus", kOnePlus, [](double x) { return 1 + x; }, kF32, kF32),
      map(
          "tanh", kTanh, [](double x) { return std::tanh(x); }, kF32, kF32),
      map("sigmoid", kSigmoid, sigmoid, kF32, kF32),
      map("gelu", kGelu, gelu, kBf16, kF32),
      {"map_by_element", check_map_by_element},
      {"repeated_row", check_repeated_row},
      weighted_sum(1),
      weighted_sum(op::WeightedSum::kMostTerms),
      {"pixels", check_pixels}};
  for (const int cols : {8, 144, 264, 1024, 1032, 3840, op::kMaxRowWidth}) {
    cases.insert(cases.end(),
                 {row_pass("quantize", cols, {.out = kFp8}),
                  row_pass("norm", cols, {.norm = true, .out = kBf16}),
                  row_pass("add", cols, {.branch = true}),
                  row_pass("add_norm_quantize", cols, {.branch = true, .norm = true, .out = kFp8}),
                  row_pass("add_layer_norm", cols, {true, true, true, kBf16}),
                  row_pass("norm_silu", cols, {.norm = true, .out = kBf16, .silu = true})});
  }
  for (const auto& [cols, group] :
       {std::pair{8, 4}, {264, 4}, {48, 16}, {384, 64}, {256, 256}, {3840, 256}, {10240, 256}}) {
    cases.insert(cases.end(),
                 {row_pass("rotate_int8", cols, {.out = kInt8, .rotation = group}),
                  row_pass("add_norm_rotate_int8", cols, {true, true, false, kInt8, group}),
                  row_pass("norm_smooth_fp8", cols, {.norm = true, .out = kFp8, .rotation = 1}),
                  row_pass("three_copies", cols, {true, true, false, kFp8, 1, false, false, 3}),
                  row_pass("shift_rotate_int8", cols, {false, true, true, kInt8, group, true}),
                  expand_fp8(cols), expand_fp4(2 * cols, kInt8), expand_fp4(2 * cols, kFp8)});
  }
  for (int index = static_cast<int>(kInt8); index <= static_cast<int>(kLastDType); ++index) {
    const auto type = static_cast<DType>(index);
    for (const int cols : {std::max(8, block_of(type).columns), 3840})
      cases.push_back(expand_as_on_the_host(type, cols));
  }
  return cases;
}

}  // namespace linocut::test
