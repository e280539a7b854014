// The QKV product for 8-bit attention. Its epilogue quantizes each head as it leaves the registers,
// so no 16-bit copy is ever written.
#include "backends/cuda/attention/packing.cuh"
#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/gemm/qkv_epilogue.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

using Head = Sums<kHeadDim>;
constexpr int kSampledKeys = 64;

template <op::Pairing kPairing>
struct PackingEpilogue : QkvEpilogue<kPairing> {
  PackedHeads packed;
  const float* key_centre;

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
      {op},
      PackedHeads(op.out),
      op.key_centre.empty() ? estimate_key_centre(device, op) : op.key_centre.row<float>(0)};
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
