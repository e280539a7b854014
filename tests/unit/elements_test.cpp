#include "core/elements.h"

#include <gtest/gtest.h>

#include <cmath>

#include "../ops/rig.h"
#include "core/convert.h"

namespace linocut::test {
namespace {

// From IEEE 754's definition, for a format of 16 bits.
double decode_ieee(int code, int mantissa_bits) {
  const int top = 0x7FFF >> mantissa_bits;
  const int exponent = (code & 0x7FFF) >> mantissa_bits;
  const double fraction = std::ldexp(code % (1 << mantissa_bits), -mantissa_bits);
  double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1 + fraction, exponent - top / 2);
  if (exponent == top) magnitude = fraction == 0 ? INFINITY : NAN;
  return code >= 0x8000 ? -magnitude : magnitude;
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

TEST(Elements, EveryCodeDecodes) {
  for (int code = 0; code < 16; ++code) ASSERT_EQ(from_fp4(code), decode_fp4(code));
  for (int code = 0; code < 0x100; ++code) ASSERT_PRED2(same, from_fp8(code), decode_fp8(code));
  for (int code = 0; code < 0x10000; ++code) {
    ASSERT_PRED2(same, from_bf16(code), decode_ieee(code, 7));
    ASSERT_PRED2(same, from_f16(code), decode_ieee(code, 10));
  }
}

// Between each two neighbouring codes: the value itself, the tie, and a float to each side of it.
void expect_nearest_even(int last, int sign, double (*decode)(int), int (*encode)(float)) {
  for (int code = 0; code < last; ++code) {
    const float tie = (decode(code) + decode(code + 1)) / 2;
    ASSERT_EQ(encode(decode(code)), code);
    ASSERT_EQ(encode(std::nextafter(tie, 0.0F)), code);
    ASSERT_EQ(encode(tie), code + code % 2);
    ASSERT_EQ(encode(-std::nextafter(tie, INFINITY)), sign + code + 1);
  }
}

TEST(Elements, RoundToNearestEven) {
  expect_nearest_even(
      0x7E, 0x80, [](int code) { return decode_fp8(code); },
      [](float value) -> int { return to_fp8(value); });
  expect_nearest_even(7, 8, decode_fp4, [](float value) -> int { return to_fp4(value); });
  expect_nearest_even(
      0x7F7F, 0x8000, [](int code) { return decode_ieee(code, 7); },
      [](float value) -> int { return to_bf16(value); });
}

TEST(Elements, Fp8SaturatesAndNanSurvives) {
  for (const float large : {448.0F, 464.0F, 480.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(decode_fp8(to_fp8(large)), 448);
    EXPECT_EQ(decode_fp8(to_fp8(-large)), -448);
  }
  for (const uint32_t nan : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(decode_fp8(to_fp8(float_of(nan)))));
    EXPECT_TRUE(std::isnan(decode_ieee(to_bf16(float_of(nan)), 7)));
  }
}

TEST(Elements, QuantizedRowsAreWithinHalfAStepAtAnyScale) {
  std::mt19937 random(1);
  std::student_t_distribution<float> heavy_tailed(2);
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<float> values(1 + random() % 300);
    const float size = trial == 0 ? 0 : std::ldexp(1.0F, static_cast<int>(random() % 130) - 40);
    float largest = 0;
    for (float& value : values)
      largest = std::max(largest, std::abs(value = size * heavy_tailed(random)));
    const Tensor shape = Tensor::shaped(DType::kFp8, 1, values.size());
    std::vector<std::byte> memory(shape.storage_bytes());
    const Tensor row = shape.placed_at(memory.data());
    store_row(values.data(), row, 0);
    for (size_t i = 0; i < values.size(); ++i) {
      const double half_step = std::max(std::abs(values[i]) / 16.0, largest / 448 * 0x1p-10);
      ASSERT_NEAR(decode_fp8(row.row<uint8_t>(0)[i]) * row.scales[0], values[i],
                  half_step * 1.0001);
    }
  }
}

}  // namespace
}  // namespace linocut::test
