#pragma once

#include "backends/cuda/sm90/mma.cuh"

namespace linocut::cuda::attention {

__device__ __forceinline__ float exp2_approx(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// The running softmax of a thread's two rows, over one tile of keys after another.
class OnlineSoftmax {
 public:
  // Turns scores into weights, in place. `scale` takes a score to a power of two.
  template <int kKeys>
  __device__ void weigh(Fragment<kKeys>& scores, float scale) {
    float largest[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sides[2] = {scores.at(half, 0, 0), scores.at(half, 0, 1)};
#pragma unroll
      for (int i = 2; i < kKeys / 4; ++i) {
        sides[i % 2] = fmaxf(sides[i % 2], scores.at(half, i / 2, i % 2));
      }
      largest[half] = fmaxf(sides[0], sides[1]) * scale;
    }
    moved_ = __any_sync(kWholeWarp,
                        largest[0] > offset_[0] + kHeadroom || largest[1] > offset_[1] + kHeadroom);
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
      scores.values[i] = exp2_approx(scores.values[i] * scale - offset_[i / 2 % 2]);
      total_[i / 2 % 2] += scores.values[i];
    }
  }

  // Brings the values mixed so far to the offset of the latest weights.
  template <int kDim>
  __device__ void correct(Fragment<kDim>& mixed) const {
    if (moved_) multiply(mixed, correction_[0], correction_[1]);
  }

  template <int kDim>
  __device__ void normalize(Fragment<kDim>& mixed) const {
    multiply(mixed, 1 / reduce_lanes<4>(total_[0], Sum()), 1 / reduce_lanes<4>(total_[1], Sum()));
  }

 private:
  // The offset follows the largest score only once that is 2^8 past it. BF16 weights lose nothing
  // by being larger, and most tiles then need no correction.
  static constexpr float kHeadroom = 8;

  template <int kDim>
  static __device__ void multiply(Fragment<kDim>& mixed, float upper, float lower) {
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) mixed.values[i] *= i / 2 % 2 == 0 ? upper : lower;
  }

  float offset_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};
  float correction_[2] = {};
  bool moved_ = false;
};

}  // namespace linocut::cuda::attention
