#pragma once

#include "backends/cuda/attention/kernel.cuh"

namespace linocut::cuda::attention {

template <int kRows, int kChannels>
struct HeadTile {
  static constexpr int kBoxChannels = kTileRowBytes / 2;
  static constexpr int kBoxBytes = kRows * kTileRowBytes;

  std::byte boxes[kChannels / kBoxChannels][kBoxBytes];

  static __device__ constexpr int offset_of(int channel) {
    return channel / kBoxChannels * kBoxBytes + channel % kBoxChannels * 2;
  }
};

// Both products in BF16. Narrower heads are padded with zeros as they load.
template <int kChannels>
class Bf16Math {
 public:
  static constexpr int kKeys = kBf16Keys;
  static constexpr int kParts = kChannels / kDim;
  static constexpr int kSlots = 4 / kParts;
  using Queries = HeadTile<kMmaRows, kChannels>;
  using Keys = HeadTile<kKeys, kChannels>;
  using Values = HeadTile<kKeys, kDim>;
  struct Scratch {};

  struct Source {
    HeadReader queries, context, prefix;
    Segments segments;

    __device__ void load_queries(Queries& to, int head, int first, Arrival arrival) const {
      queries.load(to.boxes, 0, head, first, arrival);
    }
    __device__ void load(auto& to, int head, int part, int step, Arrival arrival) const {
      if (step < segments.prefix_steps) {
        prefix.load(to.boxes, part * kDim, head - segments.first_key, step * kKeys, arrival);
      } else {
        context.load(to.boxes, part * kDim, head, (step - segments.prefix_steps) * kKeys, arrival);
      }
    }
  };

  __device__ Bf16Math(const Plan<Bf16Math>& plan, int /*head*/, int /*first_query*/,
                      Scratch& /*unused*/)
      : scale_(plan.scale) {}

  __device__ __forceinline__ void start_scores(const Queries& own_queries, const Keys& tile) {
    const Operand queries(&own_queries);
    const Operand keys(&tile);
    begin_products();
#pragma unroll
    for (int channel = 0; channel < kChannels; channel += 16) {
      mma<Bf16>(scores_, queries.at(Queries::offset_of(channel)), keys.at(Keys::offset_of(channel)),
                channel > 0);
    }
    commit_products();
  }

  template <bool kFirst>
  __device__ __forceinline__ void weigh(const Keys& /*keys*/, const Mask& mask, int step) {
    scores_.fence();
    mask.apply</*kPrefixed=*/true>(scores_, step);
    const float largest[2] = {largest_in_row(scores_, 0) * scale_,
                              largest_in_row(scores_, 1) * scale_};
    moved_ = kFirst || __any_sync(kWholeWarp, largest[0] > offset_[0] + kHeadroom ||
                                                  largest[1] > offset_[1] + kHeadroom);
    if (moved_) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float offset = fmaxf(offset_[half], reduce_lanes<4>(largest[half], Max()));
        correction_[half] = exp2_approx(offset_[half] - offset);
        total_[half] *= correction_[half];
        offset_[half] = offset;
      }
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      scores_.values[i] = exp2_approx(scores_.values[i] * scale_ - offset_[i / 2 % 2]);
      total_[i / 2 % 2] += scores_.values[i];
    }
    scores_.fence();
  }

  __device__ __forceinline__ void pack_weights() {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i)
      weights_[i] = pack_bf16(scores_.values[2 * i], scores_.values[2 * i + 1]);
  }

  __device__ __forceinline__ void start_mixing(const Values& tile, int /*step*/) {
    const Operand values(&tile, Values::kBoxBytes);
    mixed_.fence();
    for (uint32_t& pair : weights_) fence_register(pair);
    begin_products();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      mma_from_registers<Bf16, /*kTransposed=*/true>(mixed_, &weights_[key / 4],
                                                     values.at(key * kTileRowBytes));
    }
    commit_products();
  }

  // Brings the values mixed so far to the offset of the latest weights.
  __device__ __forceinline__ void settle(int /*step*/) {
    mixed_.fence();
    if (moved_) scale_rows(mixed_, correction_[0], correction_[1]);
  }

  __device__ __forceinline__ Fragment<kDim>& result(const Plan<Bf16Math>& /*plan*/,
                                                    const Task& /*task*/) {
    mixed_.fence();
    scale_rows(mixed_, 1 / reduce_lanes<4>(total_[0], Sum()),
               1 / reduce_lanes<4>(total_[1], Sum()));
    return mixed_;
  }

 private:
  // The offset follows the largest score only once that is 2^8 past it. BF16 weights lose nothing
  // by being larger, and most tiles then need no correction.
  static constexpr float kHeadroom = 8;

  Fragment<kKeys> scores_;
  uint32_t weights_[kKeys / 4];
  Fragment<kDim> mixed_ = {};
  float scale_;
  float offset_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};
  float correction_[2] = {};
  bool moved_ = false;
};

}  // namespace linocut::cuda::attention
