#pragma once

#include "backends/cuda/sm80/copy.cuh"
#include "backends/cuda/sm80/gemm_plan.h"

namespace linocut::cuda::gemm {

// One thread's share of a tile's copies, step after step: one chunk of every kStride-th row.
template <typename Shape, bool kGated>
class Loader {
 public:
  __device__ Loader(const Plan& plan, const Tensor& x, const Tensor& weight, const Tile& tile)
      : plan_(plan), x_(x), weight_(weight), tile_(tile), weights_(weight.data) {
    aim_inputs();
  }

  // One batch, which is empty once the tile has been loaded.
  __device__ __forceinline__ void load(typename Shape::Slot& slot) {
    if (tap_y_ < plan_.schedule.taps_per_side) copy_step(slot);
    commit_copies();
  }

 private:
  static constexpr int kChunks = Shape::kStepBytes / kChunkBytes;
  static constexpr int kStride = Shape::kThreads / kChunks;
  static constexpr int kInputs = Shape::kRows / kStride;
  static_assert(Shape::kCols % (kGated ? 2 * kStride : kStride) == 0);

  static __device__ int row() { return threadIdx.x / kChunks; }
  static __device__ int chunk() { return threadIdx.x % kChunks; }

  __device__ __forceinline__ void copy_step(typename Shape::Slot& slot) {
    const Schedule& schedule = plan_.schedule;
    const int offset = step_ * Shape::kStepBytes + chunk() * kChunkBytes;
    const int bytes = min(max(plan_.input_bytes - offset, 0), kChunkBytes);
    const auto copy = [&](const std::byte* from, uint32_t pitch, uint32_t index, std::byte* tile,
                          int first, int count) {
      copy_chunk(from + offset + uint64_t{index} * pitch,
                 tile + first * Shape::kStepBytes + swizzled<Shape::kStepBytes>(row(), chunk()),
                 count);
    };
#pragma unroll
    for (int i = 0; i < kInputs; ++i)
      copy(x_.data, x_.row_bytes, pixels_[i], slot.inputs, i * kStride, pixels_[i] < 0 ? 0 : bytes);
#pragma unroll
    for (int first = 0; first < Shape::kCols; first += kStride) {
      const int second =
          kGated && first >= Shape::kCols / 2 ? schedule.outputs - Shape::kCols / 2 : 0;
      const int from = schedule.first_weight_row(tile_) + row() + second + first;
      copy(weights_, weight_.row_bytes, from, slot.weights, first,
           from < static_cast<int>(weight_.rows) ? bytes : 0);
    }
    if (++step_ < schedule.steps_per_tap) return;
    step_ = 0;
    weights_ += plan_.tap_bytes;
    if (++tap_x_ == schedule.taps_per_side) {
      tap_x_ = 0;
      ++tap_y_;
    }
    aim_inputs();
  }

  __device__ __forceinline__ void aim_inputs() {
    const Schedule& schedule = plan_.schedule;
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const int x = schedule.left(tile_, i * kStride + row()) + tap_x_;
      const int y = schedule.top(tile_, i * kStride + row()) + tap_y_;
      const bool inside = x >= 0 && x < plan_.input_width && y >= 0 && y < schedule.input_height();
      pixels_[i] = inside ? y * plan_.input_width + x : -1;
    }
  }

  const Plan& plan_;
  const Tensor& x_;
  const Tensor& weight_;
  const Tile& tile_;
  const std::byte* weights_;  // of this tap
  int pixels_[kInputs];       // -1 outside the image
  int tap_x_ = 0;
  int tap_y_ = 0;
  int step_ = 0;
};

}  // namespace linocut::cuda::gemm
