#pragma once

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace linocut::test {

// One rounding to BF16 is off by at most this share of the value.
constexpr double kBf16Error = 0x1p-8;
// FP32 sums of up to some ten thousand terms, which tensor cores truncate.
constexpr double kF32Error = 1e-4;

struct Matrix {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<double> values = std::vector<double>(rows * cols);

  double& operator()(int64_t row, int64_t col) { return values[row * cols + col]; }
  const double& operator()(int64_t row, int64_t col) const { return values[row * cols + col]; }
};

// A tensor on the device, and exactly the values that it holds.
struct Operand {
  Tensor tensor;
  Matrix values;
};

// The value of an E4M3 code, from the format's definition.
double decode_fp8(uint8_t code);

double decode_fp4(int code);

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double gelu(double x) { return x / 2 * std::erfc(-x / std::sqrt(2)); }

// Gives a case its tensors. Each lies in its own allocation, between guard rows, and every byte
// that a case has not set reads as NaN.
class Rig {
 public:
  explicit Rig(Backend& backend) : backend_(backend) {}

  Matrix gaussian(int64_t rows, int64_t cols, double deviation = 1, double mean = 0);
  Operand put(DType type, const Matrix& values);
  Operand gains(int64_t cols) { return put(DType::kF32, gaussian(1, cols, 0.5, 1)); }
  Operand biases(int64_t cols) { return put(DType::kF32, gaussian(1, cols)); }
  // Random FP4 codes and scales.
  Operand random_fp4(int64_t rows, int64_t cols);
  Tensor blank(DType type, int64_t rows, int64_t cols);
  void fill(const Tensor& tensor, const HostAccess& write) { backend_.upload(tensor, write); }
  Matrix get(const Tensor& tensor);

  void run(const Op& op) { backend_.run(op); }
  // Each row's error, as a share of its own length, so that a large row cannot hide a small one.
  void expect_close(const Tensor& actual, const Matrix& expected, double tolerance);
  void expect_guards_intact();

 private:
  Backend& backend_;
  std::mt19937 random_{1};
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<Tensor> guarded_;
};

struct Case {
  std::string name;
  std::function<void(Rig&)> check;
};

std::vector<Case> product_cases();
std::vector<Case> attention_cases();
std::vector<Case> delta_cases();
std::vector<Case> row_cases();
std::vector<Case> image_cases();

}  // namespace linocut::test
