#pragma once

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/sm90/gemm_plan.h"
#include "backends/cuda/sm90/low_rank.cuh"

// A persistent product for Hopper. One thread loads, and two warpgroups take whole tiles in turn,
// so that one's epilogue runs while the other multiplies.
namespace linocut::cuda::gemm {

constexpr int kThreads = 3 * kGroupThreads;

template <int kTileRows, int kTileCols>
struct Shape {
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr TileShape kSize{kRows, kCols, kTileRowBytes};
  static constexpr int kFragments = kRows / kMmaRows;
  static_assert(kRows % kMmaRows == 0 && kFragments * kCols / 2 <= 192, "sums must fit registers");

  struct Slot {
    std::byte inputs[kRows][kTileRowBytes];
    std::byte weights[kCols][kTileRowBytes];
  };
};

using LinearShapes = ShapeList<Shape<192, 128>, Shape<128, 144>, Shape<192, 96>, Shape<128, 128>,
                               Shape<64, 128>, Shape<192, 32>, Shape<64, 32>>;
using F32Shapes = ShapeList<Shape<128, 128>, Shape<192, 96>, Shape<192, 32>>;
using GatedShapes = ShapeList<Shape<192, 128>, Shape<128, 128>, Shape<64, 192>, Shape<64, 64>>;
using SecondHalfShapes = ShapeList<Shape<192, 128>, Shape<64, 128>>;
using HeadShapes = ShapeList<Shape<192, 128>, Shape<128, 128>, Shape<64, 128>>;
using PackingShapes = ShapeList<Shape<192, 128>>;

template <typename Shape, typename Terms>
struct Storage {
  using Stage = typename Terms::template Stage<Shape>;
  static constexpr int kSlots =
      (kMaxSharedBytes - 512 - sizeof(Stage)) / sizeof(typename Shape::Slot);

  typename Shape::Slot slots[kSlots];
  Stage stage;
  Ring<kSlots> ring;
};

__device__ __forceinline__ void await_turn(int consumer) {
  cutlass::arch::NamedBarrier::sync(2 * kGroupThreads, consumer);
}

__device__ __forceinline__ void give_turn(int consumer) {
  cutlass::arch::NamedBarrier::arrive(2 * kGroupThreads, consumer);
}

// The units of this block, or of its pair.
struct Share {
  int rank, first, stride;

  __device__ explicit Share(const Schedule& schedule) {
    const int blocks = schedule.paired() ? 2 : 1;
    rank = blockIdx.x % blocks;
    first = blockIdx.x / blocks;
    stride = gridDim.x / blocks;
  }
};

template <typename Element, typename Shape, bool kGated>
__device__ __forceinline__ void load_tiles(const Plan& plan, auto& storage) {
  const Schedule& schedule = plan.schedule;
  const Share share(schedule);
  const bool shares_inputs = schedule.shared == Shared::kInputs;
  const bool shares_weights = schedule.shared == Shared::kWeights;
  const int input_row = shares_inputs ? share.rank * Shape::kRows / 2 : 0;
  const int weight_half = shares_weights ? share.rank : 0;
  const int half_distance = kGated ? schedule.outputs : Shape::kCols / 2;
  const int side = schedule.taps_per_side;

  uint32_t position = 0;
  for (int unit = share.first; unit < schedule.units(); unit += share.stride) {
    const Tile tile = schedule.tile(unit, share.rank);
    const int left = schedule.left(tile, input_row);
    const int top = schedule.top(tile, input_row);
    const int weight_row = schedule.first_weight_row(tile) + weight_half * half_distance;
    for (int tap = 0; tap < side * side; ++tap) {
      const int x = left + tap % side;
      const int y = top + tap / side;
      for (int step = 0; step < schedule.steps_per_tap; ++step, ++position) {
        auto& slot = storage.slots[storage.ring.slot(position)];
        uint64_t* barrier = storage.ring.acquire(position, sizeof slot);
        const int channel = step * (kTileRowBytes / sizeof(Element));
        copy_box(plan.inputs, {channel, x, y}, slot.inputs[input_row], barrier, shares_inputs);
        copy_box(plan.weights, {channel, tap, weight_row},
                 slot.weights[weight_half * Shape::kCols / 2], barrier, shares_weights);
        if (kGated && !shares_weights) {
          copy_box(plan.weights, {channel, tap, weight_row + half_distance},
                   slot.weights[Shape::kCols / 2], barrier);
        }
      }
    }
  }
  storage.ring.drain(position);
}

template <typename Element, typename Shape>
__device__ __forceinline__ void multiply_slot(
    const typename Shape::Slot& slot,
    Fragment<Shape::kCols, SumOf<Element>> (&sums)[Shape::kFragments]) {
  const Operand inputs(slot.inputs);
  const Operand weights(slot.weights);
  begin_products();
#pragma unroll
  for (int depth = 0; depth < kTileRowBytes; depth += kMmaDepthBytes) {
#pragma unroll
    for (int i = 0; i < Shape::kFragments; ++i) {
      mma<Element>(sums[i], inputs.at(i * kMmaRows * kTileRowBytes + depth), weights.at(depth));
    }
  }
  commit_products();
}

template <typename Shape, bool kGated>
__device__ __forceinline__ void load_terms(const Schedule& schedule, const Affine& layer,
                                           const Terms& terms, Terms::Stage<Shape>& stage) {
  const Share share(schedule);
  uint32_t own = 0, other = 0;
  int consumer = 0;
  for (int unit = share.first; unit < schedule.units(); unit += share.stride, consumer ^= 1) {
    const Tile tile = schedule.tile(unit, share.rank);
    const uint32_t reached =
        stage.template load<kGated>(terms, layer, schedule, tile, consumer, own, other);
    own = other;
    other = reached;
  }
}

template <typename Element, typename Shape, typename Terms, typename Epilogue>
__device__ __forceinline__ void multiply_tiles(const Schedule& schedule, const Epilogue& epilogue,
                                               Storage<Shape, Terms>& storage, int consumer) {
  constexpr bool kGated = Epilogue::kGated;
  const auto& op = epilogue.op;
  [[maybe_unused]] uint32_t rounds = 0;
  const Share share(schedule);
  for (int turn = consumer; share.first + turn * share.stride < schedule.units(); turn += 2) {
    const int unit = share.first + turn * share.stride;
    if constexpr (requires { &Epilogue::prefetch; })
      epilogue.prefetch(schedule, schedule.tile(unit, share.rank));
    Fragment<Shape::kCols, SumOf<Element>> sums[Shape::kFragments] = {};
    for (auto& fragment : sums) fragment.fence();

    if (turn > 0) await_turn(consumer);
    const uint32_t first = turn * schedule.steps();
    const uint32_t end = first + schedule.steps();
#pragma unroll 1
    for (uint32_t position = first; position != end; ++position) {
      storage.ring.wait(position);
      multiply_slot<Element, Shape>(storage.slots[storage.ring.slot(position)], sums);
      cute::warpgroup_wait<1>();
      if (position != first) storage.ring.release(position - 1, schedule.paired());
    }
    if (unit + share.stride < schedule.units()) give_turn(1 - consumer);
    cute::warpgroup_wait<0>();
    storage.ring.release(end - 1, schedule.paired());

    for (auto& fragment : sums) fragment.fence();
    const Tile tile = schedule.tile(unit, share.rank);
    Fragment<Shape::kCols> floats[Shape::kFragments];
    const auto part = [&](int i) { return Sums(floats[i], schedule, tile, i * kMmaRows); };
    const auto scale = [&](int i) {
      floats[i] = sums[i].as_floats();
      part(i).template scale<kGated>(op.x, op.layer);
    };
    if constexpr (Terms::kAny) {
#pragma unroll
      for (int i = 0; i < Shape::kFragments; ++i) scale(i);
      storage.stage.template add<kGated>(floats, op.layer, schedule, tile, consumer, rounds);
    }
#pragma unroll
    for (int i = 0; i < Shape::kFragments; ++i) {
      if constexpr (!Terms::kAny) scale(i);
      part(i).template add_bias<kGated>(op.layer);
      epilogue.finish(part(i));
    }
  }
}

template <typename Element, typename Shape, typename Terms, typename Epilogue>
__global__ __launch_bounds__(kThreads,
                             1) void gemm_kernel(const __grid_constant__ Plan plan,
                                                 const __grid_constant__ Terms terms,
                                                 const __grid_constant__ Epilogue epilogue) {
  auto& storage = shared_storage<Storage<Shape, Terms>>();
  const bool paired = plan.schedule.paired();
  if (threadIdx.x == 0) {
    prefetch_map(plan.inputs);
    prefetch_map(plan.weights);
    storage.ring.init(paired ? 8 : 4);
    if constexpr (Terms::kAny) storage.stage.init();
  }
  publish_rings(paired);
  follow_previous_kernel();

  const int group = warpgroup_index();
  if (group == 0) {
    cutlass::arch::warpgroup_reg_dealloc<40>();
    if (threadIdx.x == 0) load_tiles<Element, Shape, Epilogue::kGated>(plan, storage);
    if constexpr (Terms::kAny) {
      if (threadIdx.x == 32 && epilogue.op.layer.term_count > 0)
        load_terms<Shape, Epilogue::kGated>(plan.schedule, epilogue.op.layer, terms, storage.stage);
    }
  } else {
    cutlass::arch::warpgroup_reg_alloc<232>();
    multiply_tiles<Element>(plan.schedule, epilogue, storage, group - 1);
  }
}

template <typename Shape, typename Terms, typename Epilogue>
auto kernel_for(DType type) {
  if constexpr (TakesF32<Epilogue>) {
    return gemm_kernel<Tf32, Shape, Terms, Epilogue>;
  } else {
    if (type == DType::kFp8) return gemm_kernel<Fp8, Shape, Terms, Epilogue>;
    if (type == DType::kInt8) return gemm_kernel<int8_t, Shape, Terms, Epilogue>;
    return gemm_kernel<Bf16, Shape, Terms, Epilogue>;
  }
}

// Runs the problem on whichever of these shapes suits it.
template <typename Shapes, typename Epilogue>
void run(const Device& device, const Problem& problem, const Epilogue& epilogue) {
  const Plan plan = make_plan(device, problem, Shapes::kSizes);
  const Affine& layer = epilogue.op.layer;
  Shapes::with(plan.shape, [&]<typename Shape>(Shape) {
    const auto launch_with = [&]<typename Terms>(const Terms& terms) {
      launch(device, kernel_for<Shape, Terms, Epilogue>(problem.x.type),
             {plan.blocks, kThreads, sizeof(Storage<Shape, Terms>), plan.schedule.paired() ? 2 : 1},
             plan, terms, epilogue);
    };
    // The largest tiles are the ones that matter, so they also get a kernel without the terms.
    if constexpr (TakesF32<Epilogue> || Shape::kRows * Shape::kCols > 128 * 128) {
      if (layer.term_count == 0) return launch_with(NoTerms());
    }
    if constexpr (!TakesF32<Epilogue>) launch_with(Terms(layer, plan.shape));
  });
}

}  // namespace linocut::cuda::gemm
