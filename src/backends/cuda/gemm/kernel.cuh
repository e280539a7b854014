#pragma once

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/sm90/pipeline.cuh"

// A persistent product for Hopper. One thread loads, and two warpgroups take whole tiles in turn,
// so that one's epilogue runs while the other multiplies.
namespace linocut::cuda::gemm {

constexpr int kThreads = 3 * kGroupThreads;

template <int kTileRows, int kTileCols>
struct Shape {
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr int kFragments = kRows / kMmaRows;
  static_assert(kRows % kMmaRows == 0 && kFragments * kCols / 2 <= 192, "sums must fit registers");

  struct Slot {
    std::byte inputs[kRows][kTileRowBytes];
    std::byte weights[kCols][kTileRowBytes];
  };
  static constexpr int kSlots = (kMaxSharedBytes - 1024) / sizeof(Slot);

  struct Storage {
    Slot slots[kSlots];
    Ring<kSlots> ring;
  };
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
__device__ __forceinline__ void load_tiles(const Plan& plan, typename Shape::Storage& storage) {
  const Schedule& schedule = plan.schedule;
  const Share share(schedule);
  const bool shares_inputs = schedule.shared == Shared::kInputs;
  const bool shares_weights = schedule.shared == Shared::kWeights;
  const int input_row = shares_inputs ? share.rank * Shape::kRows / 2 : 0;
  const int weight_half = shares_weights ? share.rank : 0;
  const int half_distance = kGated ? schedule.outputs : Shape::kCols / 2;
  const int side = schedule.taps_per_side;
  const int padding = side > 1 ? 1 : 0;

  uint32_t position = 0;
  for (int unit = share.first; unit < schedule.units(); unit += share.stride) {
    const Tile tile = schedule.tile(unit, share.rank);
    const int left = tile.x + schedule.x_of(input_row) + tile.phase_x - padding;
    const int top = tile.y + schedule.y_of(input_row) + tile.phase_y - padding;
    const int weight_row = (tile.phase_y * 2 + tile.phase_x) * schedule.outputs + tile.col +
                           weight_half * half_distance;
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
  cute::warpgroup_arrive();
#pragma unroll
  for (int depth = 0; depth < kTileRowBytes; depth += kMmaDepthBytes) {
#pragma unroll
    for (int i = 0; i < Shape::kFragments; ++i) {
      mma<Element>(sums[i], inputs.at(i * kMmaRows * kTileRowBytes + depth), weights.at(depth));
    }
  }
  cute::warpgroup_commit_batch();
}

template <typename Element, typename Shape, bool kLowRank, typename Epilogue>
__device__ __forceinline__ void multiply_tiles(const Schedule& schedule, const Epilogue& epilogue,
                                               typename Shape::Storage& storage, int consumer) {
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
#pragma unroll
    for (int i = 0; i < Shape::kFragments; ++i) {
      Fragment<Shape::kCols> floats = sums[i].as_floats();
      const Sums part(floats, schedule, tile, i * kMmaRows);
      part.template complete<Epilogue::kGated, kLowRank>(epilogue.op.x, epilogue.op.layer);
      epilogue.finish(part);
    }
  }
}

template <typename Element, typename Shape, bool kLowRank, typename Epilogue>
__global__ __launch_bounds__(kThreads,
                             1) void gemm_kernel(const __grid_constant__ Plan plan,
                                                 const __grid_constant__ Epilogue epilogue) {
  auto& storage = shared_storage<typename Shape::Storage>();
  const bool paired = plan.schedule.paired();
  if (threadIdx.x == 0) {
    prefetch_map(plan.inputs);
    prefetch_map(plan.weights);
    storage.ring.init(paired ? 8 : 4);
  }
  publish_rings(paired);
  follow_previous_kernel();

  const int group = warpgroup_index();
  if (group == 0) {
    cutlass::arch::warpgroup_reg_dealloc<40>();
    if (threadIdx.x == 0) load_tiles<Element, Shape, Epilogue::kGated>(plan, storage);
  } else {
    cutlass::arch::warpgroup_reg_alloc<232>();
    multiply_tiles<Element, Shape, kLowRank>(plan.schedule, epilogue, storage, group - 1);
  }
}

template <typename Shape, bool kLowRank, typename Epilogue>
auto kernel_for(DType type) {
  if constexpr (requires { requires Epilogue::kF32; }) {
    return gemm_kernel<Tf32, Shape, false, Epilogue>;
  } else {
    if (type == DType::kFp8) return gemm_kernel<Fp8, Shape, kLowRank, Epilogue>;
    if (type == DType::kInt8) return gemm_kernel<int8_t, Shape, kLowRank, Epilogue>;
    return gemm_kernel<Bf16, Shape, kLowRank, Epilogue>;
  }
}

// Runs the problem on whichever of these shapes suits it.
template <typename... Shapes, typename Epilogue>
void run(const Device& device, const Problem& problem, const Epilogue& epilogue) {
  static constexpr TileShape kShapes[] = {{Shapes::kRows, Shapes::kCols}...};
  const Plan plan = make_plan(device, problem, kShapes);
  const auto launch_if_chosen = [&]<typename Shape>(Shape) {
    if (plan.shape.rows != Shape::kRows || plan.shape.cols != Shape::kCols) return;
    // Beside the largest tiles' sums, the code for low-rank terms spills even when it does not run.
    constexpr bool kRoomy = Shape::kRows * Shape::kCols <= 128 * 128;
    const auto choose = epilogue.op.layer.term_count > 0 ? kernel_for<Shape, true, Epilogue>
                                                         : kernel_for<Shape, kRoomy, Epilogue>;
    launch(device, choose(problem.x.type),
           {plan.blocks, kThreads, sizeof(typename Shape::Storage), plan.schedule.paired() ? 2 : 1},
           plan, epilogue);
  };
  (launch_if_chosen(Shapes()), ...);
}

inline Problem matrix_problem(const Tensor& x, const Tensor& weight, const Tensor& out) {
  return {x, weight, static_cast<int>(out.cols), {static_cast<int>(out.rows), 1}};
}

}  // namespace linocut::cuda::gemm
