// How much of a small change is left once a weight that was quantized is quantized again.
#include "weights/requantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "core/convert.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

constexpr int64_t kRows = 1024;
constexpr int64_t kCols = 512;
using Matrix = std::vector<float>;

Matrix gaussian(int seed, float deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Matrix values(kRows * kCols);
  for (float& value : values) value = normal(random);
  return values;
}

// As the loader would store it, and back.
Matrix rounded(const Matrix& values, DType type, bool shifts_grid) {
  Binding binding{"weight", WeightKind::kMatrix, in_memory("a file", {kRows, kCols}, values)};
  binding.fp4_scale = largest_magnitude(values.data(), values.size()) / (6 * 448);
  if (shifts_grid) requantize(binding, type);
  const Tensor stored = read_packed({&binding, 0, kRows, kCols}, type);
  Matrix result(values.size());
  for (int64_t row = 0; row < kRows; ++row) {
    widen(type, stored.row(row), kCols, &result[row * kCols]);
    for (int64_t col = 0; col < kCols; ++col) result[row * kCols + col] *= stored.scales[row];
  }
  return result;
}

// As llama.cpp makes Q8_0.
Matrix rounded_by_blocks(Matrix values) {
  constexpr int kBlock = 32;
  for (size_t first = 0; first < values.size(); first += kBlock) {
    const float step = largest_magnitude(&values[first], kBlock) / 127;
    for (float& value : std::span(values).subspan(first, kBlock))
      value = std::round(value / step) * step;
  }
  return values;
}

Matrix sum(Matrix a, const Matrix& b, float factor = 1) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

double dot(const Matrix& a, const Matrix& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += static_cast<double>(a[i]) * b[i];
  return total;
}

TEST(Requantize, KeepsAChangeOfAFractionOfAStep) {
  struct Case {
    DType stored, input;
    float change;       // as a share of the weights
    float outlier;      // in each row, which leaves the others few codes
    double most_noise;  // beside the error that the stored form has already
  };
  for (const auto& [type, input, share, outlier, most_noise] :
       {Case{DType::kInt8, DType::kInt8, 0.002F, 0, 1.1},
        Case{DType::kInt8, DType::kBf16, 0.02F, 40, 1.3},
        Case{DType::kFp8, DType::kFp8, 0.002F, 0, 1.1},
        Case{DType::kFp4, DType::kInt8, 0.01F, 0, 0.1},
        Case{DType::kFp4, DType::kFp8, 0.01F, 0, 0.35},
        Case{DType::kFp4, DType::kBf16, 0.01F, 0, 0.1},
        Case{DType::kQ8Zero, DType::kBf16, 0.002F, 0, 1.1}}) {
    SCOPED_TRACE(std::string(name_of(type)) + " with inputs in " + name_of(input));
    Matrix dense = gaussian(1, 1);
    for (int64_t row = 0; row < kRows; ++row) dense[row * kCols] += outlier;
    const auto store = [&](const Matrix& values) {
      return type == DType::kQ8Zero ? rounded_by_blocks(values) : rounded(values, type, false);
    };
    const Matrix before = store(dense);
    const Matrix change = gaussian(2, share);
    const auto kept_by = [&](const Matrix& after) {
      return dot(sum(after, before, -1), change) / dot(change, change);
    };
    const Matrix exact = sum(before, change);
    const Layer layer{.weight = Tensor::shaped(type, kRows, kCols), .input = {input}};
    const Matrix after = rounded(exact, type_for_changes(layer), true);
    const Matrix noise = sum(after, exact, -1);
    const Matrix error = sum(before, dense, -1);
    const double added = std::sqrt(dot(noise, noise) / dot(error, error));
    std::printf("%s, %s: %.3f is kept, %.3f on the same grid, with %.2f times the error\n",
                name_of(type), name_of(input), kept_by(after), kept_by(store(exact)), added);
    EXPECT_NEAR(kept_by(after), 1, 0.06);
    EXPECT_LT(kept_by(store(exact)), 0.3);
    EXPECT_LT(added, most_noise);
  }
}

}  // namespace
}  // namespace linocut
