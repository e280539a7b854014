#pragma once

#include "backends/cuda/attention/kernel.cuh"
#include "backends/cuda/attention/packed.cuh"

namespace linocut::cuda::attention {

// Scores in INT8 and mixing in FP8, after SageAttention2 (Zhang et al., 2024). Whatever the threads
// do adds to the tensor cores' time, so the softmax has no exponential, conversion or sum:
// - An FP8 code is nearly a logarithm (Schraudolph, 1999), so a score only has to be scaled.
// - A subnormal float's bits are an integer, so one multiply-add takes a product to its code.
// - The second product sums the weights.
template <bool kPrefixed>
class EightBitMath {
 public:
  static constexpr int kKeys = PackedBlock::kTokens;
  static constexpr int kParts = 1;
  static constexpr int kSlots = 4;
  struct Queries {
    uint4 codes[kMmaRows / 8][8][8];
  };
  using Keys = PackedBlock::Rows;
  using Values = PackedBlock::Columns;
  // What each thread has mixed before the latest few tiles.
  struct Scratch {
    static constexpr int kThreads = kPortable ? 1 : kGroupThreads;
    float4 sums[kDim / 8][kThreads];
    float2 totals[kThreads];
    float2 offsets[kThreads];
  };

  struct Source {
    PackedHeads heads, prefix;
    Segments segments;

    // In two halves, since they may lie in two blocks.
    __device__ void load_queries(Queries& to, int head, int first, Arrival arrival) const {
      for (int row = 0; row < kMmaRows; row += kMmaRows / 2) {
        copy_bytes(heads.at(head, first + row).rows.codes[(first + row) % kKeys / 8],
                   to.codes[row / 8], sizeof to / 2, arrival);
      }
    }
    __device__ void load(auto& to, int head, int /*part*/, int step, Arrival arrival) const {
      const int own_step = kPrefixed ? step - segments.prefix_steps : step;
      const PackedBlock& block = kPrefixed && own_step < 0
                                     ? prefix.at(head - segments.first_key, step * kKeys)
                                     : heads.at(head, own_step * kKeys);
      copy_bytes(&block, &to, sizeof to, arrival);
    }
  };

  __device__ EightBitMath(const Plan<EightBitMath>& plan, int head, int first_query,
                          Scratch& scratch)
      : scratch_(scratch), prefix_steps_(plan.source.segments.prefix_steps) {
    if constexpr (kPrefixed) {
      const auto& [own, prefix, segments] = plan.source;
      const int values = plan.op.heads.key_slot(head) + plan.op.heads.keys;
      to_own_scale_ =
          prefix.at(values - segments.first_key, 0).head_scale / own.at(values, 0).head_scale;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + mixed_.row(half);
      query_scale_[half] = plan.source.heads.at(head, query).rows.scales[query % kKeys] *
                           (plan.scale * op::kCodesPerOctave);
    }
  }

  __device__ __forceinline__ void start_scores(const Queries& own_queries, const Keys& tile) {
    const Operand queries = Operand::unswizzled(own_queries.codes, 128, 1024);
    const Operand keys = Operand::unswizzled(tile.codes, 128, 1024);
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) products_.values[i] = __float_as_uint(kBias);
    products_.fence();
    begin_products();
#pragma unroll
    for (int channel = 0; channel < kDim; channel += kMmaDepthBytes) {
      mma<int8_t>(products_, queries.at(channel * 8), keys.at(channel * 8));
    }
    commit_products();
  }

  template <bool kFirst>
  __device__ __forceinline__ void weigh(const Keys& keys, const Mask& mask, int step) {
    products_.fence();
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int half = i / 2 % 2;
      // Rounded to a multiple of 2^-22, so that the bias comes to a whole number of codes.
      const float factor = fmaf(query_scale_[half], keys.scales[i / 8], 2) - 2;
      codes_.values[i] =
          fmaf(__uint_as_float(products_.values[i]), factor, fmaf(-kBias, factor, offset_[half]));
    }
    mask.apply<kPrefixed>(codes_, step);
    const float largest[2] = {kFirst ? largest_in_row(codes_, 0) : largest_if_positive(0),
                              kFirst ? largest_in_row(codes_, 1) : largest_if_positive(1)};
    moved_ = kFirst || __any_sync(kWholeWarp, fmaxf(largest[0], largest[1]) > kLargestFiniteCode);
    if (moved_) move_offsets<kFirst>(largest);
    codes_.fence();
  }

  // Saturation turns a code below zero into a weight of zero.
  __device__ __forceinline__ void pack_weights() {
#pragma unroll
    for (int i = 0; i < 2 * PackedBlock::kGroups; ++i) {
      const auto code = [&](int pair, int side) {
        return __float_as_uint(codes_.at(i % 2, i / 2 * 2 + pair, side));
      };
      weights_[i] = pack_saturated(code(0, 0), code(1, 0), code(0, 1), code(1, 1));
    }
  }

  __device__ __forceinline__ void start_mixing(const Values& tile, int step) {
    const Operand values = Operand::unswizzled(tile.codes, sizeof tile.codes[0], 128);
    mixed_.fence();
#pragma unroll
    for (uint32_t& four : weights_) fence_register(four);
    begin_products();
#pragma unroll
    for (int key = 0; key < kKeys; key += kMmaDepthBytes) {
      mma_from_registers<Fp8, /*kTransposed=*/false>(mixed_, &weights_[key / 8],
                                                     values.at(key * PackedBlock::kValueChannels),
                                                     key > 0 || !starts_a_sum(step));
    }
    commit_products();
  }

  __device__ __forceinline__ void settle(int step) {
    mixed_.fence();
    if (moved_) scale_rows(mixed_, correction_[0], correction_[1]);
    if (kPrefixed && kPortable) leave_prefix(step);
    if (kPortable || !starts_a_sum(step)) return;
    if (counted(step) > kTilesPerSum) add_earlier_sums();
    if (kPrefixed) leave_prefix(step);
    const int thread = threadIdx.x % kGroupThreads;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const float* sums = &mixed_.values[4 * i];
      scratch_.sums[i][thread] = {sums[0], sums[1], sums[2], sums[3]};
    }
    scratch_.totals[thread] = {total(0), total(1)};
    scratch_.offsets[thread] = {offset_[0], offset_[1]};
  }

  __device__ __forceinline__ auto& result(const Plan<EightBitMath>& plan, const Task& task) {
    const op::Heads& heads = plan.op.heads;
    const float scale = plan.source.heads.at(heads.key_slot(task.head) + heads.keys, 0).head_scale;
    mixed_.fence();
    if (!kPortable && counted(task.steps) > kTilesPerSum) add_earlier_sums();
    scale_rows(mixed_, scale / total(0), scale / total(1));
    return mixed_;
  }

 private:
  static constexpr float kCode = 0x1p-149F;
  // A row's largest weight may grow from its place up to this, before its offset has to move.
  static constexpr float kLargestFiniteCode = 126 * kCode;
  // Products start from here, so that none is negative.
  static constexpr float kBias = 0x1p22F * kCode;
  // FP8 tensor cores cut each term to 13 bits of the running sum. Over thousands of keys, that
  // would lose a tenth of the weights' total, so the sums are set aside now and then. The portable
  // product adds outside the tensor cores, and has no such need.
  static constexpr int kTilesPerSum = 6;

  // From so far back that a sum starts where the prefix ends.
  __device__ int counted(int step) const {
    return kPrefixed ? step + kTilesPerSum - 1 - (prefix_steps_ - 1) % kTilesPerSum : step;
  }

  __device__ bool starts_a_sum(int step) const {
    return (!kPortable && counted(step) % kTilesPerSum == 0) ||
           ((kPortable || kPrefixed) && step == 0);
  }

  // The prefix's values have a scale of their own. The weights' totals have none.
  __device__ __forceinline__ void leave_prefix(int step) {
    if (step != prefix_steps_) return;
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) mixed_.values[i] *= to_own_scale_;
  }

  static __device__ float factor_of(float codes) {
    return exp2_approx(codes * 0x1p100F * (0x1p49F / op::kCodesPerOctave));
  }

  __device__ float& total(int half) { return mixed_.at(half, kDim / 8, 0); }

  // Positive floats keep their order as integers, of which one instruction compares three.
  __device__ __forceinline__ float largest_if_positive(int half) {
    const auto bits = [&](int pair, int side) {
      return __float_as_int(codes_.at(half, pair, side));
    };
    int largest = max(bits(0, 0), bits(0, 1));
#pragma unroll
    for (int pair = 1; pair < kKeys / 8; ++pair)
      largest = __vimax3_s32(largest, bits(pair, 0), bits(pair, 1));
    return __int_as_float(largest);
  }

  template <bool kFirst>
  __device__ __forceinline__ void move_offsets(const float (&largest)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float shift = op::kLargestWeightCode * kCode - reduce_lanes<4>(largest[half], Max());
      if constexpr (!kFirst) {
        shift = fminf(shift, 0);
        correction_[half] = factor_of(shift);
      }
      offset_[half] += shift;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) codes_.at(half, i / 2, i % 2) += shift;
    }
  }

  __device__ __forceinline__ void add_earlier_sums() {
    const int thread = threadIdx.x % kGroupThreads;
    const float upper = factor_of(offset_[0] - scratch_.offsets[thread].x);
    const float lower = factor_of(offset_[1] - scratch_.offsets[thread].y);
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const float4 earlier = scratch_.sums[i][thread];
      mixed_.at(0, i, 0) += earlier.x * upper;
      mixed_.at(0, i, 1) += earlier.y * upper;
      mixed_.at(1, i, 0) += earlier.z * lower;
      mixed_.at(1, i, 1) += earlier.w * lower;
    }
    total(0) += scratch_.totals[thread].x * upper;
    total(1) += scratch_.totals[thread].y * lower;
  }

  Fragment<kKeys, uint32_t> products_;
  Fragment<kKeys> codes_;
  uint32_t weights_[kKeys / 8];
  Fragment<PackedBlock::kValueChannels> mixed_;
  Scratch& scratch_;
  const int& prefix_steps_;
  float to_own_scale_ = 1;
  float query_scale_[2];  // to codes
  float offset_[2] = {};
  float correction_[2] = {};
  bool moved_ = false;
};

}  // namespace linocut::cuda::attention
