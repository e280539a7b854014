#include "rig.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/convert.h"

namespace linocut::test {
namespace {

constexpr int kGuardRows = 2;
constexpr int kPoison = 0xFF;

double decode(const Tensor& host, int64_t row, int64_t col) {
  switch (host.type) {
    case DType::kF32:
      return host.row<float>(row)[col];
    case DType::kBf16:
      return std::bit_cast<float>(uint32_t{host.row<uint16_t>(row)[col]} << 16);
    case DType::kFp8:
      return decode_fp8(host.row<uint8_t>(row)[col]) * host.scales[row];
    case DType::kInt8:
      return host.row<int8_t>(row)[col] * double{host.scales[row]};
    case DType::kFp4:
      return decode_fp4(host.row<uint8_t>(row)[col / 2] >> col % 2 * 4 & 15) *
             decode_fp8(host.row<uint8_t>(row)[host.cols / 2 + col / 16]) * host.scales[row];
    default:
      return host.row<uint8_t>(row)[col];
  }
}

}  // namespace

double decode_fp8(uint8_t code) {
  const int exponent = code >> 3 & 15;
  const int mantissa = code & 7;
  if (exponent == 15 && mantissa == 7) return NAN;
  const double magnitude =
      exponent == 0 ? std::ldexp(mantissa / 8.0, -6) : std::ldexp(1 + mantissa / 8.0, exponent - 7);
  return code >= 128 ? -magnitude : magnitude;
}

double decode_fp4(int code) {
  constexpr double kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return code >= 8 ? -kMagnitudes[code - 8] : kMagnitudes[code];
}

Operand Rig::random_fp4(int64_t rows, int64_t cols) {
  const Tensor tensor = blank(DType::kFp4, rows, cols);
  backend_.upload(tensor, [&](const Tensor& host) {
    for (int64_t row = 0; row < rows; ++row) {
      auto* codes = host.row<uint8_t>(row);
      std::generate_n(codes, cols / 2, [&] { return random_(); });
      // Row 0 has scales of zero only, and later rows reach further.
      std::generate_n(codes + cols / 2, cols / 16,
                      [&] { return random_() % std::min<int64_t>(1 + row * 6, 127); });
      host.scales[row] = 0.01F * (1 + row % 3);
    }
  });
  return {tensor, get(tensor)};
}

Matrix Rig::gaussian(int64_t rows, int64_t cols, double deviation, double mean) {
  Matrix matrix{rows, cols};
  std::normal_distribution<double> normal(mean, deviation);
  for (double& value : matrix.values) value = normal(random_);
  return matrix;
}

Tensor Rig::blank(DType type, int64_t rows, int64_t cols) {
  const Tensor shape = Tensor::shaped(type, rows + 2 * kGuardRows, cols);
  memory_.push_back(backend_.allocate(shape.storage_bytes()));
  const Tensor bytes{DType::kU8, 1, shape.storage_bytes(), shape.storage_bytes(),
                     memory_.back().get()};
  backend_.upload(bytes, [](const Tensor& host) { std::memset(host.data, kPoison, host.cols); });
  guarded_.push_back(shape.placed_at(bytes.data));
  return guarded_.back().slice_rows(kGuardRows, rows);
}

Operand Rig::put(DType type, const Matrix& values) {
  const Tensor tensor = blank(type, values.rows, values.cols);
  backend_.upload(tensor, [&](const Tensor& host) {
    std::memset(host.data, kPoison, host.rows * host.row_bytes);
    for (int64_t row = 0; row < values.rows; ++row) {
      const std::vector<float> narrow(&values(row, 0), &values(row, 0) + values.cols);
      store_row(narrow.data(), host, row);
    }
  });
  return {tensor, get(tensor)};
}

Matrix Rig::get(const Tensor& tensor) {
  Matrix matrix{tensor.rows, tensor.cols};
  backend_.download(tensor, [&](const Tensor& host) {
    for (int64_t row = 0; row < host.rows; ++row) {
      for (int64_t col = 0; col < host.cols; ++col) matrix(row, col) = decode(host, row, col);
    }
  });
  return matrix;
}

void Rig::expect_close(const Tensor& actual, const Matrix& expected, double tolerance) {
  const Matrix found = get(actual);
  ASSERT_EQ(found.values.size(), expected.values.size());
  double worst = 0;
  for (int64_t row = 0; row < found.rows; ++row) {
    double error = 0;
    double length = 0;
    for (int64_t col = 0; col < found.cols; ++col) {
      error = std::hypot(error, found(row, col) - expected(row, col));
      length = std::hypot(length, expected(row, col));
    }
    ASSERT_LE(error, tolerance * length) << "in row " << row << ", whose length is " << length;
    if (length > 0) worst = std::max(worst, error / length);
  }
  testing::Test::RecordProperty("worst_row_error", std::to_string(worst));
}

void Rig::expect_guards_intact() {
  for (const Tensor& tensor : guarded_) {
    for (const int64_t first : {int64_t{0}, tensor.rows - kGuardRows}) {
      backend_.download(tensor.slice_rows(first, kGuardRows), [&](const Tensor& host) {
        const auto poisoned = [](const void* data, int64_t bytes) {
          return std::count(static_cast<const uint8_t*>(data),
                            static_cast<const uint8_t*>(data) + bytes, kPoison) == bytes;
        };
        for (int row = 0; row < kGuardRows; ++row) {
          EXPECT_TRUE(poisoned(host.row(row), packed_bytes(host.type, host.cols)) &&
                      (host.scales == nullptr || poisoned(host.scales + row, sizeof(float))))
              << "written outside a tensor of " << tensor.cols << " columns";
        }
      });
    }
  }
}

}  // namespace linocut::test
