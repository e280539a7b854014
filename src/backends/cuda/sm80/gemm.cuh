#pragma once

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/sm80/gemm_loader.cuh"
#include "backends/cuda/sm80/mma.cuh"

// The portable product. A block takes one tile, with a group of four warps for each 128 rows. Two
// smaller blocks share a multiprocessor.
namespace linocut::cuda::gemm {

template <int kTileRows, int kTileCols, int kTileStepBytes = 64>
struct Shape {
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr int kStepBytes = kTileStepBytes;
  static constexpr TileShape kSize{kRows, kCols, kStepBytes};
  static constexpr int kGroups = ceil_div(kRows, 128);
  static constexpr int kThreads = kGroups * kGroupThreads;
  static constexpr int kFragments = kRows / kGroups / kMmaRows;  // of a group

  struct Slot {
    std::byte inputs[kRows * kStepBytes];
    std::byte weights[kCols * kStepBytes];
  };
  static constexpr int kSlots = kMaxSharedBytes * kGroups / 2 / sizeof(Slot);
  using Storage = Slot[kSlots];

  static __device__ int first_row(int fragment) {
    return (kGroups > 1 ? threadIdx.x / kGroupThreads * 128 : 0) + fragment * kMmaRows;
  }
};

using LinearShapes =
    ShapeList<Shape<256, 128>, Shape<128, 128>, Shape<128, 96>, Shape<64, 32, 128>>;
using F32Shapes = ShapeList<Shape<128, 128>, Shape<128, 96>>;
using GatedShapes = ShapeList<Shape<256, 128>, Shape<128, 128>, Shape<64, 64, 128>>;
using HeadShapes = ShapeList<Shape<128, 128>>;
using SecondHalfShapes = HeadShapes;
using PackingShapes = HeadShapes;

// A warp's operands over one instruction's depth.
template <typename Shape>
struct Operands {
  uint4 inputs[Shape::kFragments];
  uint4 weights[Shape::kCols / 16];

  __device__ __forceinline__ Operands(const typename Shape::Slot& slot, int depth) {
    const auto load = [&](const std::byte* tile, int first, Lane lane) {
      return load_pieces(tile + first * Shape::kStepBytes +
                         swizzled<Shape::kStepBytes>(lane.row, depth / kChunkBytes + lane.chunk));
    };
#pragma unroll
    for (int i = 0; i < Shape::kFragments; ++i)
      inputs[i] = load(slot.inputs, Shape::first_row(i), Lane::left());
#pragma unroll
    for (int i = 0; i < Shape::kCols / 16; ++i)
      weights[i] = load(slot.weights, 16 * i, Lane::right());
  }

  template <typename Element>
  __device__ __forceinline__ void multiply_into(
      Fragment<Shape::kCols, SumOf<Element>> (&sums)[Shape::kFragments]) const {
#pragma unroll
    for (int col = 0; col < Shape::kCols / 16; ++col) {
      const auto [x, y, z, w] = weights[col];
#pragma unroll
      for (int i = 0; i < Shape::kFragments; ++i) {
        warp_mma<Element>(&sums[i].values[8 * col], inputs[i], {x, y});
        warp_mma<Element>(&sums[i].values[8 * col + 4], inputs[i], {z, w});
      }
    }
  }
};

// Operands load one instruction ahead, so the tensor cores have work while the block meets.
template <typename Element, typename Shape, bool kGated>
__device__ __forceinline__ void multiply(int steps, Loader<Shape, kGated>& loader,
                                         Fragment<Shape::kCols> (&floats)[Shape::kFragments]) {
  auto& slots = shared_storage<typename Shape::Storage>();
  Fragment<Shape::kCols, SumOf<Element>> sums[Shape::kFragments] = {};
  await_copies<Shape::kSlots - 1>();
  Operands<Shape> operands(slots[0], 0);
  int slot = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int depth = kMmaDepthBytes; depth <= Shape::kStepBytes; depth += kMmaDepthBytes) {
      const int spent = slot;
      if (depth == Shape::kStepBytes) {
        await_copies<Shape::kSlots - 2>();
        slot = slot + 1 == Shape::kSlots ? 0 : slot + 1;
      }
      const Operands<Shape> next(slots[slot], depth % Shape::kStepBytes);
      operands.template multiply_into<Element>(sums);
      operands = next;
      if (depth == Shape::kStepBytes) loader.load(slots[spent]);
    }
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
__global__ __launch_bounds__(Shape::kThreads) void gemm_kernel(
    const __grid_constant__ Plan plan, const __grid_constant__ Epilogue epilogue) {
  constexpr bool kGated = Epilogue::kGated;
  const auto& op = epilogue.op;
  const Schedule& schedule = plan.schedule;
  const Tile tile = schedule.tile(blockIdx.x, 0);
  Loader<Shape, kGated> loader(plan, op.x, op.layer.weight, tile);
#pragma unroll 1
  for (auto& slot : shared_storage<typename Shape::Storage>()) loader.load(slot);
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
    const Sums sums(floats[i], schedule, tile, Shape::first_row(i));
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
           {plan.schedule.units(), Shape::kThreads, sizeof(typename Shape::Storage)}, plan,
           epilogue);
  });
}

}  // namespace linocut::cuda::gemm
