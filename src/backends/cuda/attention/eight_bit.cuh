#pragma once

#include "backends/cuda/attention/kernel.cuh"
#include "backends/cuda/attention/packed.cuh"

namespace linocut::cuda::attention {

// Scores in INT8 and mixing in FP8, after SageAttention2 (Zhang et al., 2024). Each group of
// values has its own scale, which joins its weights through their exponent.
class EightBitMath {
 public:
  static constexpr int kKeys = PackedBlock::kTokens;
  static constexpr int kParts = 1;
  static constexpr int kSlots = 4;
  using Keys = PackedBlock;
  using Values = PackedBlock;
  struct Queries {
    uint4 rows[kMmaRows / 8][8][8];
  };
  // What each thread has mixed before the latest few tiles.
  struct Scratch {
    float4 sums[kDim / 8][kGroupThreads];
    float2 offsets[kGroupThreads];
  };

  struct Source {
    PackedHeads heads;

    // In two halves, since they may lie in two blocks.
    __device__ void load_queries(Queries& to, int head, int first, uint64_t* barrier) const {
      for (int row = 0; row < kMmaRows; row += kMmaRows / 2) {
        copy_bytes(heads.at(head, first + row).rows[(first + row) % kKeys / 8], to.rows[row / 8],
                   sizeof to / 2, barrier);
      }
    }
    __device__ void load(PackedBlock& to, int head, int /*part*/, int step,
                         uint64_t* barrier) const {
      copy_bytes(&heads.at(head, step * kKeys), &to, sizeof to, barrier);
    }
  };

  __device__ EightBitMath(const Plan<EightBitMath>& plan, int head, int first_query,
                          Scratch& scratch)
      : scratch_(scratch) {
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + mixed_.row(half);
      query_scale_[half] =
          plan.source.heads.at(head, query).query_scales[query % kKeys] * plan.scale;
    }
  }

  __device__ __forceinline__ void start_scores(const Queries& own_queries, const Keys& tile) {
    const auto operand = [](const void* rows) { return Operand::unswizzled(rows, 128, 1024); };
    const Operand queries = operand(own_queries.rows);
    const Operand keys = operand(tile.rows);
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) products_.values[i] = __float_as_uint(kBias);
    products_.fence();
    cute::warpgroup_arrive();
#pragma unroll
    for (int channel = 0; channel < kDim; channel += kMmaDepthBytes) {
      mma<int8_t>(products_, queries.at(channel * 8), keys.at(channel * 8));
    }
    cute::warpgroup_commit_batch();
  }

  template <bool kFirst>
  __device__ __forceinline__ void weigh(const Keys& keys, const Mask& mask, int step) {
    products_.fence();
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const PackedBlock::GroupScales& group = keys.groups[i / 8];
      const int half = i / 2 % 2;
      const float factor = query_scale_[half] * group.key;
      const float shift = fmaf(-kBias, factor, group.value_log2 - offset_[half]);
      scores_.values[i] = fmaf(__uint_as_float(products_.values[i]), factor, shift);
    }
    mask.apply(scores_, step);
    // Positive floats keep their order as integers, of which one instruction compares three.
    int largest[4] = {};
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      largest[i % 4] = __vimax3_s32(largest[i % 4], __float_as_int(scores_.values[2 * i]),
                                    __float_as_int(scores_.values[2 * i + 1]));
    }
    const int top = max(__vimax3_s32(largest[0], largest[1], largest[2]), largest[3]);
    moved_ = kFirst || __any_sync(kWholeWarp, top > __float_as_int(kCeiling));
    if (moved_) move_offset<kFirst>();
#pragma unroll
    for (float& score : scores_.values) score = exp2_approx(score);
#pragma unroll
    for (int i = 0; i < 2 * PackedBlock::kGroups; ++i) {
      const auto weight = [&](int j) { return scores_.at(i % 2, i / 2 * 2 + j / 2, j % 2); };
      total_[i % 2] +=
          (weight(0) + weight(1) + (weight(2) + weight(3))) * keys.groups[i / 2].value_inverse;
    }
    scores_.fence();
  }

  __device__ __forceinline__ void pack_weights() {
#pragma unroll
    for (int i = 0; i < 2 * PackedBlock::kGroups; ++i) {
      const auto weight = [&](int pair, int side) {
        return scores_.at(i % 2, i / 2 * 2 + pair, side);
      };
      weights_[i] = pack_fp8(weight(0, 0), weight(1, 0), weight(0, 1), weight(1, 1));
      cute::warpgroup_fence_operand(weights_[i]);
    }
  }

  __device__ __forceinline__ void start_mixing(const Values& tile, int step) {
    const Operand values = Operand::unswizzled(tile.columns, sizeof tile.columns[0], 128);
    mixed_.fence();
    for (uint32_t& four : weights_) cute::warpgroup_fence_operand(four);
    cute::warpgroup_arrive();
#pragma unroll
    for (int key = 0; key < kKeys; key += kMmaDepthBytes) {
      mma_from_registers<Fp8, gmma::Major::K>(mixed_, &weights_[key / 8], values.at(key * kDim),
                                              key > 0 || step % kTilesPerSum != 0);
    }
    cute::warpgroup_commit_batch();
  }

  __device__ __forceinline__ void settle(int step) {
    mixed_.fence();
    if (moved_) scale_rows(mixed_, correction_[0], correction_[1]);
    if (step % kTilesPerSum != 0) return;
    if (step > kTilesPerSum) add_earlier_sums();
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const float* sums = &mixed_.values[4 * i];
      scratch_.sums[i][threadIdx.x % kGroupThreads] = {sums[0], sums[1], sums[2], sums[3]};
    }
    scratch_.offsets[threadIdx.x % kGroupThreads] = {offset_[0], offset_[1]};
  }

  __device__ __forceinline__ Fragment<kDim>& result(int steps) {
    mixed_.fence();
    if (steps > kTilesPerSum) add_earlier_sums();
    scale_rows(mixed_, 1 / reduce_lanes<4>(total_[0], Sum()),
               1 / reduce_lanes<4>(total_[1], Sum()));
    return mixed_;
  }

 private:
  // A row's largest weight is put at 2^kTarget, and may then grow until FP8 would saturate.
  static constexpr float kTarget = op::kPackedWeightLog2;
  static constexpr float kCeiling = 8.8F;
  // Integer sums that start from this float's bits are floats when they end, with no conversion.
  static constexpr float kBias = 0x1.8p23F;
  // FP8 tensor cores cut each term to 13 bits of the running sum. Over thousands of keys that lean
  // the same way, that would lose a tenth of the result, so the sum is set aside now and then.
  static constexpr int kTilesPerSum = 6;

  template <bool kFirst>
  __device__ __forceinline__ void move_offset() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float shift = reduce_lanes<4>(largest_in_row(scores_, half), Max()) - kTarget;
      if constexpr (!kFirst) {
        shift = fmaxf(shift, 0);
        correction_[half] = exp2_approx(-shift);
        total_[half] *= correction_[half];
      }
      offset_[half] += shift;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) scores_.at(half, i / 2, i % 2) -= shift;
    }
  }

  __device__ __forceinline__ void add_earlier_sums() {
    const float2 offsets = scratch_.offsets[threadIdx.x % kGroupThreads];
    const float upper = exp2_approx(offsets.x - offset_[0]);
    const float lower = exp2_approx(offsets.y - offset_[1]);
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const float4 earlier = scratch_.sums[i][threadIdx.x % kGroupThreads];
      mixed_.at(0, i, 0) += earlier.x * upper;
      mixed_.at(0, i, 1) += earlier.y * upper;
      mixed_.at(1, i, 0) += earlier.z * lower;
      mixed_.at(1, i, 1) += earlier.w * lower;
    }
  }

  Fragment<kKeys, uint32_t> products_;
  Fragment<kKeys> scores_;
  uint32_t weights_[kKeys / 8];
  Fragment<kDim> mixed_ = {};
  Scratch& scratch_;
  float query_scale_[2];
  float offset_[2] = {};
  float total_[2] = {};
  float correction_[2] = {};
  bool moved_ = false;
};

}  // namespace linocut::cuda::attention
