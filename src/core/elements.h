#pragma once

#include <cstdint>
#include <cstring>

#include "core/portable.h"

// Conversions between element types. They round to nearest, ties to even, keep NaN, and have no
// branches, so that loops over them vectorize.
namespace linocut {

constexpr float kFp8Max = 448.0F;
constexpr float kInt8Max = 127.0F;
constexpr float kFp4Max = 6.0F;

LINOCUT_SHARED uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

LINOCUT_SHARED float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A choice that the compiler cannot turn back into a branch around floating-point work.
LINOCUT_SHARED uint32_t select_bits(bool first, uint32_t a, uint32_t b) {
  const uint32_t mask = 0U - static_cast<uint32_t>(first);
  return (a & mask) | (b & ~mask);
}

LINOCUT_SHARED float from_bf16(uint16_t code) { return float_of(uint32_t{code} << 16); }

LINOCUT_SHARED uint16_t to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  const uint32_t rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return select_bits((bits & 0x7FFFFFFF) > 0x7F800000, 0x7FFF, rounded);
}

LINOCUT_SHARED float from_f16(uint16_t code) {
  const uint32_t magnitude = code & 0x7FFFU;
  const uint32_t subnormal = bits_of(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  const uint32_t normal = (magnitude << 13) + (select_bits(magnitude < 0x7C00, 112, 224) << 23);
  return float_of(select_bits(magnitude < 0x400, subnormal, normal) | (code & 0x8000U) << 16);
}

// E4M3, in the variant that has no infinity.
LINOCUT_SHARED float from_fp8(uint8_t code) {
  const uint32_t magnitude = code & 0x7FU;
  const uint32_t subnormal = bits_of(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-9F);
  const uint32_t normal = (magnitude << 20) + (select_bits(magnitude < 0x7F, 120, 240) << 23);
  return float_of(select_bits(magnitude < 8, subnormal, normal) | (code & 0x80U) << 24);
}

// E5M2 is the upper byte of FP16.
LINOCUT_SHARED float from_e5m2(uint8_t code) { return from_f16(code << 8); }

// E8M0 is the exponent of FP32, with no zero and no infinity.
LINOCUT_SHARED float from_e8m0(uint8_t code) {
  return float_of(code == 0 ? 1U << 22 : code == 255 ? 0x7FC00000 : uint32_t{code} << 23);
}

// Saturates at 448.
LINOCUT_SHARED uint8_t to_fp8(float value) {
  const uint32_t magnitude = bits_of(value) & 0x7FFFFFFF;
  const uint32_t clamped = magnitude < bits_of(kFp8Max) ? magnitude : bits_of(kFp8Max);
  const uint32_t normal = (clamped + 0x7FFFF + ((clamped >> 20) & 1) - (120U << 23)) >> 20;
  // Floats near 2^14 lie 2^-9 apart, as the subnormals do, so the addition does the rounding.
  const uint32_t subnormal = bits_of(float_of(clamped) + 0x1p14F) - bits_of(0x1p14F);
  const uint32_t finite = select_bits(clamped < bits_of(0x1p-6F), subnormal, normal);
  return select_bits(magnitude > 0x7F800000, 0x7F, finite | (bits_of(value) >> 31) << 7);
}

// The value must be in range. Floats near 2^23 are whole numbers, so the addition does the
// rounding.
LINOCUT_SHARED uint8_t to_int8(float value) { return bits_of(value + 0x1.8p23F); }

// E2M1: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with the sign in bit 3.
LINOCUT_SHARED float from_fp4(int code) {
  constexpr uint32_t kHalves = 0xC8643210;
  return static_cast<float>(kHalves >> (code & 7) * 4 & 15) * ((code & 8) != 0 ? -0.5F : 0.5F);
}

// Saturates at 6.
LINOCUT_SHARED uint8_t to_fp4(float value) {
  const uint32_t size = bits_of(value) & 0x7FFFFFFF;
  const int code = (size > bits_of(0.25F)) + (size >= bits_of(0.75F)) + (size > bits_of(1.25F)) +
                   (size >= bits_of(1.75F)) + (size > bits_of(2.5F)) + (size >= bits_of(3.5F)) +
                   (size > bits_of(5.0F));
  return code | (bits_of(value) >> 31) << 3;
}

// The floor keeps a row of zeros from becoming 0/0. INT8 and FP4 have no NaN, so a fault lives on
// in the scale.
LINOCUT_SHARED float scale_for(float largest_magnitude, float largest_code) {
  constexpr float kFloor = 1e-18F;
  const float scale = largest_magnitude * (1 / largest_code);
  return scale < kFloor ? kFloor : scale;
}

// The least one that is not below x, short of a rounding error. It keeps what is not finite.
LINOCUT_SHARED float power_of_two_from(float x) {
  return float_of(
      select_bits(bits_of(x) < 0x7F000000, (bits_of(x) + 0x7FFF00) & 0x7F800000, bits_of(x)));
}

// To run on 8-bit tensor cores, an FP4 row is spread over their range by its largest block scale.
// For FP8 the step is a power of two, so that most products stay exact.
class Fp4Expansion {
 public:
  LINOCUT_SHARED Fp4Expansion(uint8_t largest_block_scale, bool to_fp8)
      : to_fp8_(to_fp8),
        step_(scale_for(kFp4Max * from_fp8(largest_block_scale), to_fp8 ? kFp8Max : kInt8Max)) {
    if (to_fp8) step_ = power_of_two_from(step_);
    inverse_ = 1 / step_;
  }

  // What the row's scale is multiplied by.
  LINOCUT_SHARED float step() const { return step_; }
  LINOCUT_SHARED float scaled(int code, float block_scale) const {
    return from_fp4(code) * (block_scale * inverse_);
  }
  LINOCUT_SHARED uint8_t expand(int code, float block_scale) const {
    return (to_fp8_ ? to_fp8 : to_int8)(scaled(code, block_scale));
  }

 private:
  bool to_fp8_;
  float step_;
  float inverse_ = 0;
};

// One step of the Hadamard rotation, short of its factor of 1/2: the 4x4 matrix of ones with -1 on
// the anti-diagonal. The whole rotation is a Kronecker power of it, and is its own inverse.
LINOCUT_SHARED void hadamard_step(float& a, float& b, float& c, float& d) {
  const float first_sum = a + b;
  const float first_difference = a - b;
  const float second_sum = c + d;
  const float second_difference = c - d;
  a = first_sum + second_difference;
  b = first_sum - second_difference;
  c = second_sum + first_difference;
  d = second_sum - first_difference;
}

}  // namespace linocut
