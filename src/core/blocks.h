#pragma once

#include <type_traits>

#include "core/elements.h"
#include "core/tensor.h"

// The layout of each quantized type's rows, as a reader of eight columns at a time. Its values
// still lack the row's own scale.
namespace linocut::blocks {

// Eight bytes, from an address that is a multiple of kAligned.
template <int kAligned>
LINOCUT_SHARED uint64_t eight_bytes(const uint8_t* from) {
  uint64_t bytes = 0;
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<kAligned == 8, uint64_t, uint16_t>;
  for (int i = 0; i < 8 / kAligned; ++i)
    bytes |= uint64_t{reinterpret_cast<const Word*>(from)[i]} << 16 * i;
#else
  memcpy(&bytes, from, sizeof bytes);
#endif
  return bytes;
}

LINOCUT_SHARED float half_at(const uint8_t* from) { return from_f16(from[0] | from[1] << 8); }

// `bits` bits from each of the bytes, from bit `first` on.
LINOCUT_SHARED uint64_t fields(uint64_t bytes, int first, int bits) {
  return bytes >> first & 0x0101010101010101 * ((1 << bits) - 1);
}

// to[i] = scale * (byte i - zero) - less. A byte in a float's lowest bits needs no conversion.
LINOCUT_SHARED void affine(uint64_t bytes, int zero, float scale, float less, float* to) {
  for (int i = 0; i < 8; ++i) {
    const float code = float_of(0x4B000000 | (bytes >> 8 * i & 255)) - (0x1p23F + zero);
    to[i] = scale * code - less;
  }
}

// GGUF's blocks of 256 in four or five bits: a scale, a minimum, six bits of each for every 32
// columns, any fifth bits, and the low bits.
LINOCUT_SHARED void read_k_quant(const uint8_t* block, int col, bool fifth_bit, float* to) {
  const int run = col / 32;
  const uint8_t* small = block + 4 + run % 4;
  const int scale = run < 4 ? small[0] & 63 : (small[8] & 15) | small[0] >> 6 << 4;
  const int minimum = run < 4 ? small[4] & 63 : small[8] >> 4 | small[4] >> 6 << 4;
  const uint8_t* low = block + (fifth_bit ? 48 : 16) + run / 2 * 32 + col % 32;
  uint64_t codes = fields(eight_bytes<8>(low), run % 2 * 4, 4);
  if (fifth_bit) codes |= fields(eight_bytes<8>(block + 16 + col % 32), run, 1) << 4;
  affine(codes, 0, half_at(block) * scale, half_at(block + 2) * minimum, to);
}

// In six bits: the low four, the high two, a signed scale for every 16 columns, and one for all.
LINOCUT_SHARED void read_q6_k(const uint8_t* block, int col, float* to) {
  const int half = col / 128;
  const int run = col / 32 % 4;
  const uint64_t low = eight_bytes<2>(block + 64 * half + col % 64);
  const uint64_t high = eight_bytes<2>(block + 128 + 32 * half + col % 32);
  const float scale = half_at(block + 208) * static_cast<int8_t>(block[192 + col / 16]);
  affine(fields(low, run / 2 * 4, 4) | fields(high, 2 * run, 2) << 4, 32, scale, 0, to);
}

// Columns from `col` on, which is a multiple of eight, in a row of `cols`.
template <DType kType>
LINOCUT_SHARED void read_eight(const uint8_t* row, int cols, int col, float* to) {
  using enum DType;
  constexpr uint64_t kSigns = 0x8080808080808080;
  constexpr BlockSize kSize = block_of(kType);
  const uint8_t* block = row + col / kSize.columns * kSize.bytes;
  const int within = col % kSize.columns;
  if constexpr (kType == kInt8) {
    affine(eight_bytes<8>(block) ^ kSigns, 128, 1, 0, to);
  } else if constexpr (kType == kFp8 || kType == kE5m2 || kType == kMxFp8) {
    // MXFP8 is a row of E4M3, and then an E8M0 scale for each block.
    const float scale = kType == kMxFp8 ? from_e8m0(row[cols + col / kSize.columns]) : 1;
    const uint64_t codes = eight_bytes<8>(row + col);
    for (int i = 0; i < 8; ++i)
      to[i] = scale * (kType == kE5m2 ? from_e5m2 : from_fp8)(codes >> 8 * i);
  } else if constexpr (kType == kFp4) {
    // NVFP4 is two E2M1 codes to a byte, the even column low, and then an E4M3 scale for each
    // block.
    const float scale = from_fp8(row[cols / 2 + col / kSize.columns]);
    const uint32_t codes = eight_bytes<8>(row + col / 16 * 8) >> within * 4;
    for (int i = 0; i < 8; ++i) to[i] = scale * from_fp4(codes >> 4 * i & 15);
  } else if constexpr (kType == kQ8Zero) {
    affine(eight_bytes<2>(block + 2 + within) ^ kSigns, 128, half_at(block), 0, to);
  } else if constexpr (kType == kQ4Zero) {
    const uint64_t codes = fields(eight_bytes<2>(block + 2 + within % 16), within / 16 * 4, 4);
    affine(codes, 8, half_at(block), 0, to);
  } else if constexpr (kType == kQ6K) {
    read_q6_k(block, within, to);
  } else {
    read_k_quant(block, within, kType == kQ5K, to);
  }
}

// Calls visit.operator()<type>() for a quantized type.
template <DType kType = DType::kFp8>
void with_type(DType type, auto visit) {
  if (type == kType) return visit.template operator()<kType>();
  if constexpr (kType != DType::kQ6K) {
    with_type<static_cast<DType>(static_cast<int>(kType) + 1)>(type, visit);
  }
}

}  // namespace linocut::blocks
