#pragma once

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/sm80/gemm_plan.h"
#include "backends/cuda/sm80/mma.cuh"

// The portable product. A block of four warps takes one tile, and two blocks share a
// multiprocessor, so that one's epilogue runs while the other multiplies.
namespace linocut::cuda::gemm {

template <int kTileRows, int kTileCols>
struct Shape {
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr int kFragments = kRows / kMmaRows;

  struct Slot {
    std::byte inputs[kRows * kStepBytes];
    std::byte weights[kCols * kStepBytes];
  };
  static constexpr int kSlots = kMaxSharedBytes / 2 / sizeof(Slot);
  using Storage = Slot[kSlots];
};

using LinearShapes = ShapeList<Shape<128, 128>, Shape<128, 96>, Shape<64, 32>>;
using F32Shapes = LinearShapes;
using GatedShapes = ShapeList<Shape<128, 128>, Shape<64, 64>>;
using HeadShapes = ShapeList<Shape<128, 128>>;
using SecondHalfShapes = HeadShapes;
using PackingShapes = HeadShapes;

// One thread's share of a tile's copies, step after step: one chunk of every kStride-th row.
template <typename Shape, bool kGated>
class Loader {
 public:
  __device__ Loader(const Plan& plan, const Tensor& x, const Tensor& weight, const Tile& tile)
      : plan_(plan), x_(x), tile_(tile) {
#pragma unroll
    for (int i = 0; i < kWeights; ++i) {
      const int col = i * kStride + row();
      const int second = kGated && i >= kWeights / 2 ? plan.schedule.outputs - Shape::kCols / 2 : 0;
      // Columns past the end get some other column's weights, and are never stored.
      weights_[i] = weight.row<std::byte>(min(plan.schedule.first_weight_row(tile) + second + col,
                                              static_cast<int>(weight.rows) - 1));
    }
    aim_inputs();
  }

  __device__ __forceinline__ void load(typename Shape::Slot& slot) {
    const int offset = step_ * kStepBytes + chunk() * kChunkBytes;
    const int bytes = min(max(plan_.input_bytes - offset, 0), kChunkBytes);
    const int to = swizzled<kStepBytes>(row(), chunk());
#pragma unroll
    for (int i = 0; i < kInputs; ++i)
      copy_chunk(inputs_[i] + offset, slot.inputs + i * kStride * kStepBytes + to,
                 inside_[i] ? bytes : 0);
#pragma unroll
    for (int i = 0; i < kWeights; ++i)
      copy_chunk(weights_[i] + offset, slot.weights + i * kStride * kStepBytes + to, bytes);
    if (++step_ < plan_.schedule.steps_per_tap) return;
    step_ = 0;
    ++tap_;
    for (const std::byte*& weights : weights_) weights += plan_.tap_bytes;
    aim_inputs();
  }

 private:
  static constexpr int kChunks = kStepBytes / kChunkBytes;
  static constexpr int kStride = kGroupThreads / kChunks;
  static constexpr int kInputs = Shape::kRows / kStride;
  static constexpr int kWeights = Shape::kCols / kStride;

  static __device__ int row() { return threadIdx.x / kChunks; }
  static __device__ int chunk() { return threadIdx.x % kChunks; }

  __device__ __forceinline__ void aim_inputs() {
    const Schedule& schedule = plan_.schedule;
    const int down = tap_ / schedule.taps_per_side;
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const int x =
          schedule.left(tile_, i * kStride + row()) + tap_ - down * schedule.taps_per_side;
      const int y = schedule.top(tile_, i * kStride + row()) + down;
      inside_[i] = x >= 0 && x < plan_.input_width && y >= 0 && y < schedule.grid.height;
      inputs_[i] = x_.row<std::byte>(inside_[i] ? y * plan_.input_width + x : 0);
    }
  }

  const Plan& plan_;
  const Tensor& x_;
  const Tile& tile_;
  const std::byte* inputs_[kInputs];
  const std::byte* weights_[kWeights];
  bool inside_[kInputs];
  int tap_ = 0;
  int step_ = 0;
};

template <typename Element, typename Shape>
__device__ __forceinline__ void multiply_depth(
    const typename Shape::Slot& slot, int chunk,
    Fragment<Shape::kCols, SumOf<Element>> (&sums)[Shape::kFragments]) {
  const auto load = [&](const std::byte* tile, int first, Lane lane) {
    return load_pieces(tile + first * kStepBytes +
                       swizzled<kStepBytes>(lane.row, chunk + lane.chunk));
  };
  uint4 inputs[Shape::kFragments];
#pragma unroll
  for (int i = 0; i < Shape::kFragments; ++i)
    inputs[i] = load(slot.inputs, i * kMmaRows, Lane::left());
#pragma unroll
  for (int first = 0; first < Shape::kCols; first += 16) {
    const uint4 weights = load(slot.weights, first, Lane::right());
#pragma unroll
    for (int i = 0; i < Shape::kFragments; ++i) {
      warp_mma<Element>(&sums[i].values[first / 2], inputs[i], {weights.x, weights.y});
      warp_mma<Element>(&sums[i].values[first / 2 + 4], inputs[i], {weights.z, weights.w});
    }
  }
}

template <typename Element, typename Shape, bool kGated>
__device__ __forceinline__ void multiply(int steps, Loader<Shape, kGated>& loader,
                                         Fragment<Shape::kCols> (&floats)[Shape::kFragments]) {
  auto& slots = shared_storage<typename Shape::Storage>();
  Fragment<Shape::kCols, SumOf<Element>> sums[Shape::kFragments] = {};
  int filled = Shape::kSlots - 1;
#pragma unroll 1
  for (int left = steps; left > 0; --left) {
    const int ready = filled + 1 == Shape::kSlots ? 0 : filled + 1;
    await_copies<Shape::kSlots - 2>();
    multiply_depth<Element, Shape>(slots[ready], 0, sums);
    if (left >= Shape::kSlots) loader.load(slots[filled]);
    commit_copies();
    multiply_depth<Element, Shape>(slots[ready], kMmaDepthBytes / kChunkBytes, sums);
    filled = ready;
  }
#pragma unroll
  for (int i = 0; i < Shape::kFragments; ++i) {
    floats[i] = sums[i].as_floats();
#pragma unroll
    for (float& sum : floats[i].values) sum *= kSumUnit<Element>;
  }
}

// To kCount pairs from kFirst on, which begin at the layer's output `output`. Each thread reads
// eight neighbours along the rank, in an order that no dot product can tell.
template <int kFirst, int kCount, int kCols>
__device__ __forceinline__ void add_term(const Sums<kCols>& sums, const LowRank& term, int output) {
  if (!term.meets(output, 8 * kCount)) return;
#pragma unroll 1
  for (int part = threadIdx.x % 4; part * 8 < term.up.cols; part += 4) {
    const auto read = [&](const Tensor& matrix, int row) {
      return row >= 0 && row < matrix.rows ? matrix.row<uint4>(row)[part] : uint4{};
    };
    const uint4 upper = read(term.reduced, sums.product_row(0));
    const uint4 lower = read(term.reduced, sums.product_row(1));
#pragma unroll
    for (int pair = 0; pair < kCount; ++pair) {
      const uint4 up = read(term.up, output - term.first + 8 * pair + threadIdx.x % 32 / 4);
      warp_mma<Bf16>(&sums.at(0, kFirst + pair, 0), {upper.x, lower.x, upper.y, lower.y},
                     {up.x, up.y});
      warp_mma<Bf16>(&sums.at(0, kFirst + pair, 0), {upper.z, lower.z, upper.w, lower.w},
                     {up.z, up.w});
    }
  }
}

// One kernel takes every type, since most of its code is the epilogue.
template <typename Shape, typename Epilogue>
__global__ __launch_bounds__(kGroupThreads,
                             2) void gemm_kernel(const __grid_constant__ Plan plan,
                                                 const __grid_constant__ Epilogue epilogue) {
  constexpr bool kGated = Epilogue::kGated;
  const auto& op = epilogue.op;
  const Schedule& schedule = plan.schedule;
  const Tile tile = schedule.tile(blockIdx.x, 0);
  Loader<Shape, kGated> loader(plan, op.x, op.layer.weight, tile);
#pragma unroll 1
  for (int step = 0; step < Shape::kSlots - 1; ++step) {
    if (step < schedule.steps()) loader.load(shared_storage<typename Shape::Storage>()[step]);
    commit_copies();
  }
  if constexpr (requires { &Epilogue::prefetch; }) epilogue.prefetch(schedule, tile);

  Fragment<Shape::kCols> floats[Shape::kFragments];
  if constexpr (TakesF32<Epilogue>) {
    multiply<Tf32>(schedule.steps(), loader, floats);
  } else if (op.x.type == DType::kFp8) {
    multiply<Fp8>(schedule.steps(), loader, floats);
  } else if (op.x.type == DType::kInt8) {
    multiply<int8_t>(schedule.steps(), loader, floats);
  } else {
    multiply<Bf16>(schedule.steps(), loader, floats);
  }

#pragma unroll
  for (int i = 0; i < Shape::kFragments; ++i) {
    constexpr int kHalf = Shape::kCols / 16;
    const Sums sums(floats[i], schedule, tile, i * kMmaRows);
    sums.template scale<kGated>(op.x, op.layer);
#pragma unroll 1
    for (int term = 0; !TakesF32<Epilogue> && term < op.layer.term_count; ++term) {
      add_term<0, kGated ? kHalf : 2 * kHalf>(sums, op.layer.terms[term], tile.col);
      if constexpr (kGated)
        add_term<kHalf, kHalf>(sums, op.layer.terms[term], schedule.outputs + tile.col);
    }
    sums.template add_bias<kGated>(op.layer);
    epilogue.finish(sums);
  }
}

// Runs the problem on whichever of these shapes suits it.
template <typename Shapes, typename Epilogue>
void run(const Device& device, const Problem& problem, const Epilogue& epilogue) {
  const Plan plan = make_plan(device, problem, Shapes::kSizes);
  Shapes::with(plan.shape, [&]<typename Shape>(Shape) {
    launch(device, gemm_kernel<Shape, Epilogue>,
           {plan.schedule.units(), kGroupThreads, sizeof(typename Shape::Storage)}, plan, epilogue);
  });
}

}  // namespace linocut::cuda::gemm
