#pragma once

#include "backends/cuda/attention/packed.cuh"
#include "backends/cuda/fragment.cuh"

// Writes packed blocks from registers. A `Head` holds one head of 64 tokens as a tile's sums do.
namespace linocut::cuda {

template <typename Head>
__device__ __forceinline__ float largest_magnitude(const Head& sums, int row) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 2 * Head::kPairs; ++i)
    largest = Max()(largest, fabsf(sums.at(row, i / 2, i % 2)));
  return largest;
}

// A warp holds one group of tokens.
template <typename Head>
__device__ __forceinline__ float group_scale(const Head& sums, float largest_code) {
  const float largest = Max()(largest_magnitude(sums, 0), largest_magnitude(sums, 1));
  return scale_for(__uint_as_float(__reduce_max_sync(kWholeWarp, __float_as_uint(largest))),
                   largest_code);
}

// Twice such a power, strictly, since the exponent's bias is odd.
__device__ __forceinline__ float round_up_to_power_of_16(float x) {
  return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x01FFFFFF) & 0x7E000000) : x;
}

template <typename Head>
__device__ __forceinline__ void store_int8(const Head& sums, int row, float scale,
                                           PackedBlock& block, int token) {
  const float inverse = __frcp_rn(scale);
  const auto four = [&](int pair) {
    const auto code = [&](int i) { return to_int8(sums.at(row, pair + i / 2, i % 2) * inverse); };
    return pack_bytes(code(0), code(1), code(2), code(3));
  };
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    block.rows.codes[token / 8][part * 4 + threadIdx.x % 4][token % 8] = {
        four(8 * part), four(8 * part + 2), four(8 * part + 4), four(8 * part + 6)};
  }
}

// Transposes eight channels of the warp's tokens, taking a thread's two tokens as one element.
template <typename Head>
__device__ __forceinline__ uint32_t transposed_fp8(const Head& sums, int pair, float factor) {
  uint32_t codes = pack_fp8(sums.at(0, pair, 0) * factor, sums.at(1, pair, 0) * factor,
                            sums.at(0, pair, 1) * factor, sums.at(1, pair, 1) * factor);
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(codes));
  return codes;
}

template <typename Head>
__device__ __forceinline__ void pack_queries(const Head& sums, PackedBlock& block, int token) {
#pragma unroll
  for (int row = 0; row < Head::kRows; ++row) {
    const float scale = scale_for(reduce_lanes<4>(largest_magnitude(sums, row), Max()), kInt8Max);
    block.rows.scales[token + 8 * row] = scale;
    store_int8(sums, row, scale, block, token + 8 * row);
  }
}

template <typename Head>
__device__ __forceinline__ void pack_keys(const Head& sums, const float* centre, PackedBlock& block,
                                          int token) {
#pragma unroll
  for (int pair = 0; pair < Head::kPairs; ++pair) {
    const float2 shift =
        *reinterpret_cast<const float2*>(centre + Fragment<op::kHeadDim>::col(pair));
#pragma unroll
    for (int row = 0; row < Head::kRows; ++row) {
      const float real = sums.output_rows[row] < 0 ? 0 : 1;  // padding stays zero
      sums.at(row, pair, 0) -= real * shift.x;
      sums.at(row, pair, 1) -= real * shift.y;
    }
  }
  const float scale = group_scale(sums, kInt8Max);
  block.rows.scales[token / op::kPackedGroup] = scale;
  store_int8(sums, 0, scale, block, token);
  store_int8(sums, 1, scale, block, token + 8);
}

template <typename Head>
__device__ __forceinline__ void pack_values(const Head& sums, PackedBlock& block, int token) {
  constexpr uint32_t kFourOnes = 0x38383838;
  const int group = token / op::kPackedGroup;
  const float scale = round_up_to_power_of_16(group_scale(sums, kFp8Max));
  const float inverse = __frcp_rn(scale);
  block.group_scales[group] = scale;
  auto* words = reinterpret_cast<uint32_t*>(block.columns.codes[group]) + threadIdx.x % 32;
  words[32 * Head::kPairs] = kFourOnes;
#pragma unroll
  for (int pair = 0; pair < Head::kPairs; ++pair)
    words[32 * pair] = transposed_fp8(sums, pair, inverse);
}

}  // namespace linocut::cuda
