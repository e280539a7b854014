// The QKV product for 8-bit attention. Its epilogue quantizes each head as it leaves the registers,
// so no 16-bit copy is ever written.
#include "backends/cuda/attention/packed.cuh"
#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/gemm/qkv_epilogue.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

using Head = Sums<kHeadDim>;
constexpr int kSampledKeys = 64;

__device__ __forceinline__ float largest_magnitude(const Head& sums, int row) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 2 * Head::kPairs; ++i)
    largest = Max()(largest, fabsf(sums.at(row, i / 2, i % 2)));
  return largest;
}

// A warp holds one group of tokens.
__device__ __forceinline__ float group_scale(const Head& sums, float largest_code) {
  const float largest = Max()(largest_magnitude(sums, 0), largest_magnitude(sums, 1));
  return scale_for(__uint_as_float(__reduce_max_sync(kWholeWarp, __float_as_uint(largest))),
                   largest_code);
}

// Twice such a power, strictly, since the exponent's bias is odd.
__device__ __forceinline__ float round_up_to_power_of_16(float x) {
  return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x01FFFFFF) & 0x7E000000) : x;
}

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
__device__ __forceinline__ uint32_t transposed_fp8(const Head& sums, int pair, float factor) {
  uint32_t codes = pack_fp8(sums.at(0, pair, 0) * factor, sums.at(1, pair, 0) * factor,
                            sums.at(0, pair, 1) * factor, sums.at(1, pair, 1) * factor);
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(codes));
  return codes;
}

template <op::Pairing kPairing>
struct PackingEpilogue : QkvEpilogue<kPairing> {
  PackedHeads packed;
  const float* key_centre;

  __device__ void pack_queries(const Head& sums, PackedBlock& block, int token) const {
#pragma unroll
    for (int row = 0; row < Head::kRows; ++row) {
      const float scale = scale_for(reduce_lanes<4>(largest_magnitude(sums, row), Max()), kInt8Max);
      block.rows.scales[token + 8 * row] = scale;
      store_int8(sums, row, scale, block, token + 8 * row);
    }
  }

  __device__ void pack_keys(const Head& sums, const float* centre, PackedBlock& block,
                            int token) const {
#pragma unroll
    for (int pair = 0; pair < Head::kPairs; ++pair) {
      const float2 shift = *reinterpret_cast<const float2*>(centre + Fragment<kHeadDim>::col(pair));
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

  __device__ void pack_values(const Head& sums, PackedBlock& block, int token) const {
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

  // Past x, the product is zero, and the appended rows take its place.
  __device__ void append(const Head& sums) const {
    const int own_rows = this->op.x.rows;
    if (this->op.appended.empty() || sums.tile.x + sums.first_row + kMmaRows <= own_rows) return;
#pragma unroll
    for (int row = 0; row < Head::kRows; ++row) {
      const int from = sums.output_rows[row] - own_rows;
      if (from < 0) continue;
      const uint32_t* pairs = this->op.appended.template row<uint32_t>(from) + sums.tile.col / 2;
#pragma unroll
      for (int pair = 0; pair < Head::kPairs; ++pair) {
        const float2 values = unpack_bf16(pairs[Fragment<kHeadDim>::col(pair) / 2]);
        sums.at(row, pair, 0) = values.x;
        sums.at(row, pair, 1) = values.y;
      }
    }
  }

  __device__ void finish(const Head& sums) const {
    // One block of a pair may have a tile outside the result.
    if (sums.tile.y > 0 || sums.tile.col >= sums.schedule.outputs) return;
    if (sums.tile.x + sums.first_row >= packed.blocks_per_head * PackedBlock::kTokens) return;
    this->prepare(sums);
    append(sums);
    const op::Heads& heads = this->op.rotation.heads;
    const int head = sums.tile.col / kHeadDim;
    const int token = sums.tile.x + sums.first_row + Fragment<kHeadDim>::row(0);
    PackedBlock& block = packed.at(head, token);
    const int within = token % PackedBlock::kTokens;
    if (head < heads.queries) {
      pack_queries(sums, block, within);
    } else if (head < heads.queries + heads.keys) {
      pack_keys(sums, key_centre + (head - heads.queries) * kHeadDim, block, within);
    } else {
      pack_values(sums, block, within);
    }
  }
};

// Softmax ignores whatever is taken from every key, so the mean of a few tokens' keys will do.
// Their scales are other rows', which the norm cancels unless something is added.
const float* estimate_key_centre(const Device& device, const op::QkvLinear& op) {
  const op::Heads& heads = op.rotation.heads;
  const int width = heads.keys * kHeadDim;
  const int64_t stride = ceil_div(op.x.rows, kSampledKeys) | 1;  // odd, to cross an image's columns
  const auto sampled = [&](Tensor rows) {
    rows.rows = ceil_div(rows.rows, stride);
    rows.row_bytes *= stride;
    return rows;
  };
  op::QkvLinear keys{sampled(op.x), op.layer.outputs(heads.queries * kHeadDim, width), op.rotation};
  for (int i = 0; i < keys.layer.term_count; ++i)
    keys.layer.terms[i].reduced = sampled(keys.layer.terms[i].reduced);
  keys.rotation.heads.queries = 0;
  keys.rotation.rotary.positions = sampled(op.rotation.rotary.positions);
  keys.out = op.out.slice_rows(0, keys.x.rows).slice_cols(0, width);
  cuda::run(device, keys);
  const Tensor centre =
      Tensor::shaped(DType::kF32, 1, width).placed_at(static_cast<std::byte*>(device.workspace));
  cuda::run(device, op::MeanRow{keys.out, centre});
  return centre.row<float>(0);
}

template <op::Pairing kPairing>
void run_packing(const Device& device, const op::QkvLinear& op) {
  const PackingEpilogue<kPairing> epilogue{
      {op}, PackedHeads(op.out), estimate_key_centre(device, op)};
  Problem problem = matrix_problem(op.x, op.layer.weight, op.out);
  problem.row_multiple = op::kPackedPadding;  // attention reads those tokens too
  run<PackingShapes>(device, problem, epilogue);
  unify_value_scales(device, epilogue.packed, op.rotation.heads);
}

}  // namespace
}  // namespace gemm

void run_packed(const Device& device, const op::QkvLinear& op) {
  if (op.rotation.rotary.pairing == op::Pairing::kAdjacent) {
    gemm::run_packing<op::Pairing::kAdjacent>(device, op);
  } else {
    gemm::run_packing<op::Pairing::kHalves>(device, op);
  }
}

}  // namespace linocut::cuda
