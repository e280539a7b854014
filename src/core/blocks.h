#pragma once

#include <type_traits>

#include "core/elements.h"
#include "core/tensor.h"

// The layout of each quantized type's rows, as a reader of eight columns at a time. Its values
// still lack the row's own scale.
namespace linocut::blocks {

// From an address that is a multiple of its size, on a card.
template <typename Word>
LINOCUT_SHARED Word word_at(const uint8_t* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Word*>(from);
#else
  Word word = 0;
  memcpy(&word, from, sizeof word);
  return word;
#endif
}

// In the widest loads that blocks of kStride bytes keep aligned.
template <int kStride = 8>
LINOCUT_SHARED uint64_t eight_bytes(const uint8_t* from) {
  using Narrow = std::conditional_t<kStride % 4 == 0, uint32_t, uint16_t>;
  using Word = std::conditional_t<kStride % 8 == 0, uint64_t, Narrow>;
  uint64_t bytes = 0;
  for (size_t at = 0; at < 8; at += sizeof(Word))
    bytes |= uint64_t{word_at<Word>(from + at)} << 8 * at;
  return bytes;
}

LINOCUT_SHARED float half_at(const uint8_t* from) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(word_at<uint16_t>(from)));
  return value;
#else
  return from_f16(word_at<uint16_t>(from));
#endif
}

// `bits` bits from each of the bytes, from bit `first` on.
LINOCUT_SHARED uint64_t fields(uint64_t bytes, int first, int bits) {
  return bytes >> first & 0x0101010101010101 * ((1 << bits) - 1);
}

// to[i] = scale * (byte i - zero) - less.
LINOCUT_SHARED void affine(uint64_t bytes, int zero, float scale, float less, float* to) {
#ifdef __CUDACC__
  // A byte in a float's lowest bits needs no conversion.
  for (int i = 0; i < 8; ++i)
    to[i] = scale * (float_of(0x4B000000 | (bytes >> 8 * i & 255)) - (0x1p23F + zero)) - less;
#else
  using Words = int32_t __attribute__((vector_size(32)));
  using Floats = float __attribute__((vector_size(32)));
  const auto low = static_cast<int32_t>(bytes);
  const auto high = static_cast<int32_t>(bytes >> 32);
  const Words words{low, low, low, low, high, high, high, high};
  const Words codes = words >> Words{0, 8, 16, 24, 0, 8, 16, 24} & 255;
  const Floats values = scale * __builtin_convertvector(codes - zero, Floats) - less;
  memcpy(to, &values, sizeof values);
#endif
}

// Bit i of a byte, as byte i.
LINOCUT_SHARED uint64_t spread_bits(uint32_t bits) {
  const uint32_t low = (bits & 15) * 0x204081 & 0x01010101;
  const uint32_t high = (bits >> 4) * 0x204081 & 0x01010101;
  return uint64_t{high} << 32 | low;
}

// For each byte, the level that it selects among the sixteen of the IQ4 types, plus 128.
LINOCUT_SHARED uint64_t iq4_levels(uint64_t codes) {
  constexpr uint64_t kBelowZero = 0x766A5D4F3F2D1801;
  constexpr uint64_t kAboveZero = 0xF1D9C5B5A6998D81;
  uint64_t levels = 0;
#ifdef __CUDA_ARCH__
  for (int at = 0; at < 64; at += 32) {
    const uint32_t four = codes >> at;
    const uint32_t nibbles = __byte_perm(four | four >> 4, 0, 0x4420);
    const uint32_t below = __byte_perm(kBelowZero & ~0U, kBelowZero >> 32, nibbles & 0x7777);
    const uint32_t above = __byte_perm(kAboveZero & ~0U, kAboveZero >> 32, nibbles & 0x7777);
    levels |= uint64_t{__byte_perm(below, above, 0x3210 | (nibbles & 0x8888) >> 1)} << at;
  }
#else
  static constexpr uint64_t kLevels[] = {kBelowZero, kAboveZero};
  for (int at = 0; at < 64; at += 8)
    levels |= uint64_t{reinterpret_cast<const uint8_t*>(kLevels)[codes >> at & 15]} << at;
#endif
  return levels;
}

// Sixteen bytes that hold columns 0 to 15 in their low halves, and 16 to 31 in their high ones.
template <int kStride>
LINOCUT_SHARED uint64_t nibbles_of_32(const uint8_t* from, int col) {
  return fields(eight_bytes<kStride>(from + col % 16), col / 16 % 2 * 4, 4);
}

// Two bits for each of 256 columns. A byte holds those of four columns that lie 32 apart.
template <int kStride>
LINOCUT_SHARED uint64_t pairs_of_256(const uint8_t* from, int col) {
  return fields(eight_bytes<kStride>(from + col / 128 * 32 + col % 32), col / 32 % 4 * 2, 2);
}

// GGUF's blocks of 32 in four or five bits: a scale, any minimum, any fifth bits, and the low bits.
template <DType kType>
LINOCUT_SHARED void read_small_block(const uint8_t* block, int col, float* to) {
  using enum DType;
  constexpr int kBytes = block_of(kType).bytes;
  constexpr bool kFiveBits = kType == kQ5Zero || kType == kQ5One;
  uint64_t codes = nibbles_of_32<kBytes>(block + kBytes - 16, col);
  if constexpr (kFiveBits) codes |= spread_bits(block[kBytes - 20 + col / 8]) << 4;
  if constexpr (kType == kIq4Nl) {
    affine(iq4_levels(codes), 128, half_at(block), 0, to);
  } else if constexpr (kType == kQ4One || kType == kQ5One) {
    affine(codes, 0, half_at(block), -half_at(block + 2), to);
  } else {
    affine(codes, kFiveBits ? 16 : 8, half_at(block), 0, to);
  }
}

// Its blocks of 256. In two bits: four bits of scale and of minimum for every 16 columns, the
// codes, and a scale and a minimum for all.
LINOCUT_SHARED void read_q2_k(const uint8_t* block, int col, float* to) {
  const int small = block[col / 16];
  affine(pairs_of_256<84>(block + 16, col), 0, half_at(block + 80) * (small & 15),
         half_at(block + 82) * (small >> 4), to);
}

// In three: the high bit, the low two, six bits of scale for every 16 columns, and one for all.
LINOCUT_SHARED void read_q3_k(const uint8_t* block, int col, float* to) {
  const int run = col / 16;
  const int scale =
      (block[96 + run % 8] >> run / 8 * 4 & 15) | (block[104 + run % 4] >> run / 4 * 2 & 3) << 4;
  const uint64_t high = fields(eight_bytes<110>(block + col % 32), col / 32, 1);
  affine(pairs_of_256<110>(block + 32, col) | high << 2, 4, half_at(block + 108) * (scale - 32), 0,
         to);
}

// In four or five: a scale, a minimum, six bits of each for every 32 columns, any fifth bits, and
// the low bits.
LINOCUT_SHARED void read_k_quant(const uint8_t* block, int col, bool fifth_bit, float* to) {
  const int run = col / 32;
  const uint8_t* small = block + 4 + run % 4;
  const int scale = run < 4 ? small[0] & 63 : (small[8] & 15) | small[0] >> 6 << 4;
  const int minimum = run < 4 ? small[4] & 63 : small[8] >> 4 | small[4] >> 6 << 4;
  const uint8_t* low = block + (fifth_bit ? 48 : 16) + run / 2 * 32 + col % 32;
  uint64_t codes = fields(eight_bytes(low), run % 2 * 4, 4);
  if (fifth_bit) codes |= fields(eight_bytes(block + 16 + col % 32), run, 1) << 4;
  affine(codes, 0, half_at(block) * scale, half_at(block + 2) * minimum, to);
}

// In six: the low four, the high two, a signed scale for every 16 columns, and one for all.
LINOCUT_SHARED void read_q6_k(const uint8_t* block, int col, float* to) {
  const uint64_t low = eight_bytes<210>(block + col / 128 * 64 + col % 64);
  const uint64_t high = pairs_of_256<210>(block + 128, col);
  const float scale = half_at(block + 208) * static_cast<int8_t>(block[192 + col / 16]);
  affine(fields(low, col / 64 % 2 * 4, 4) | high << 4, 32, scale, 0, to);
}

// In sixteen levels: a scale, the high two and the low four bits of one for every 32 columns, and
// the codes.
LINOCUT_SHARED void read_iq4_xs(const uint8_t* block, int col, float* to) {
  const int run = col / 32;
  const int scale =
      (block[4 + run / 2] >> run % 2 * 4 & 15) | (block[2 + run / 4] >> run % 4 * 2 & 3) << 4;
  affine(iq4_levels(nibbles_of_32<136>(block + 8 + 16 * run, col)), 128,
         half_at(block) * (scale - 32), 0, to);
}

// Columns from `col` on, which is a multiple of eight, in a row of `cols`.
template <DType kType>
LINOCUT_SHARED void read_eight(const uint8_t* row, int cols, int col, float* to) {
  using enum DType;
  constexpr uint64_t kSigns = 0x8080808080808080;
  constexpr int kColumns = block_of(kType).columns;
  constexpr int kBytes = block_of(kType).bytes;
  const int index = static_cast<unsigned>(col) / kColumns;
  const int within = col & (kColumns - 1);
  const uint8_t* block = row + index * kBytes;
  if constexpr (kType == kInt8) {
    affine(eight_bytes(block) ^ kSigns, 128, 1, 0, to);
  } else if constexpr (kType == kFp4) {
    // NVFP4 is two E2M1 codes to a byte, the even column low, and then an E4M3 scale for each
    // block.
    const float scale = from_fp8(row[cols / 2 + index]);
    const uint32_t codes = word_at<uint32_t>(row + col / 2);
    for (int i = 0; i < 8; ++i) to[i] = scale * from_fp4(codes >> 4 * i & 15);
  } else if constexpr (kType < kQ8Zero) {
    // A row of FP8, and then any scales of its blocks, in E8M0 or FP32.
    float scale = 1;
    if constexpr (kType == kMxFp8) scale = from_e8m0(row[cols + index]);
    if constexpr (kType == kFp8Blocks) scale = word_at<float>(row + cols + 4 * index);
    const uint64_t codes = eight_bytes(row + col);
    for (int i = 0; i < 8; ++i)
      to[i] = scale * (kType == kE5m2 ? from_e5m2 : from_fp8)(codes >> 8 * i);
  } else if constexpr (kType == kQ8Zero) {
    affine(eight_bytes<kBytes>(block + 2 + within) ^ kSigns, 128, half_at(block), 0, to);
  } else if constexpr (kColumns == 32) {
    read_small_block<kType>(block, within, to);
  } else if constexpr (kType == kQ2K) {
    read_q2_k(block, within, to);
  } else if constexpr (kType == kQ3K) {
    read_q3_k(block, within, to);
  } else if constexpr (kType == kQ6K) {
    read_q6_k(block, within, to);
  } else if constexpr (kType == kIq4Xs) {
    read_iq4_xs(block, within, to);
  } else {
    read_k_quant(block, within, kType == kQ5K, to);
  }
}

// Calls visit.operator()<type>() for a quantized type.
template <DType kType = DType::kFp8>
void with_type(DType type, auto visit) {
  if (type == kType) return visit.template operator()<kType>();
  if constexpr (kType != kLastDType) {
    with_type<static_cast<DType>(static_cast<int>(kType) + 1)>(type, visit);
  }
}

}  // namespace linocut::blocks
