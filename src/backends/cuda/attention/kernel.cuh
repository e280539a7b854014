#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cuda/sm90/mma.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "ops/ops.h"

// Persistent attention for Hopper, after FlashAttention-3 (Shah et al., 2024). One thread loads,
// and each of three warpgroups takes 64 queries through all the keys. This file holds the order of
// the work. A `Math` class holds the layouts and the arithmetic of one precision.
namespace linocut::cuda::attention {

constexpr int kDim = op::kMaxHeadDim;
constexpr int kConsumers = 3;
constexpr int kQueries = kConsumers * kMmaRows;
constexpr int kThreads = (kConsumers + 1) * kGroupThreads;
constexpr int kSlots = 4;

template <typename Math>
struct Storage {
  // What one step needs. The first has only keys, and one after the last has only values.
  struct Slot {
    typename Math::Tile keys;
    typename Math::Tile earlier_values;
  };

  typename Math::Queries queries;
  Slot slots[kSlots];
  typename Math::Scratch scratch[kConsumers];
  Ring<1> query_ring;
  Ring<kSlots> ring;

  __device__ Slot& at(uint32_t position) { return slots[ring.slot(position)]; }
};

template <typename Math>
struct Plan {
  typename Math::Source source;
  op::Attention op;
  float scale;  // from a score to a power of two
  int tasks_per_head;
};

struct Task {
  uint32_t number;  // within this block
  int head, first_query, steps;
};

__device__ __forceinline__ float exp2_approx(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

template <int kCols>
__device__ __forceinline__ void scale_rows(Fragment<kCols>& fragment, float upper, float lower) {
#pragma unroll
  for (int i = 0; i < kCols / 2; ++i) fragment.values[i] *= i / 2 % 2 == 0 ? upper : lower;
}

// Over this thread's share of the row.
template <int kCols>
__device__ __forceinline__ float largest_in_row(Fragment<kCols>& fragment, int half) {
  float sides[2] = {fragment.at(half, 0, 0), fragment.at(half, 0, 1)};
#pragma unroll
  for (int i = 2; i < kCols / 4; ++i)
    sides[i % 2] = fmaxf(sides[i % 2], fragment.at(half, i / 2, i % 2));
  return fmaxf(sides[0], sides[1]);
}

// Hides the keys that a warpgroup's queries may not see.
struct Mask {
  const op::Attention& op;
  int first_query;

  template <int kKeys>
  __device__ __forceinline__ void apply(Fragment<kKeys>& scores, int step) const {
    const int tokens = op.out.rows;
    if (!op.causal && (step + 1) * kKeys <= tokens) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int end = op.causal ? first_query + scores.row(half) + 1 : tokens;
      const int visible = end - step * kKeys - scores.col(0);
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        if (i / 2 * 8 + i % 2 >= visible) scores.at(half, i / 2, i % 2) = -INFINITY;
      }
    }
  }
};

template <typename Math, typename Visit>
__device__ __forceinline__ void for_each_task(const Plan<Math>& plan, Visit visit) {
  const int tokens = plan.op.out.rows;
  uint32_t number = 0;
  for (int i = blockIdx.x; i < plan.tasks_per_head * plan.op.heads.queries; i += gridDim.x) {
    const int first = i % plan.tasks_per_head * kQueries;
    const int keys = plan.op.causal ? min(tokens, first + kQueries) : tokens;
    visit(Task{number++, i / plan.tasks_per_head, first, (keys + Math::kKeys - 1) / Math::kKeys});
  }
}

template <typename Math>
__device__ __forceinline__ void load_tiles(const Plan<Math>& plan, Storage<Math>& storage) {
  const op::Heads& heads = plan.op.heads;
  uint32_t position = 0;
  for_each_task(plan, [&](const Task& task) {
    const int key_head = heads.queries + task.head / (heads.queries / heads.keys);
    for (int step = 0; step <= task.steps; ++step, ++position) {
      auto& slot = storage.at(position);
      const int tiles = (step < task.steps) + (step > 0);
      uint64_t* barrier = storage.ring.acquire(position, tiles * sizeof slot.keys);
      if (step < task.steps) plan.source.load(slot.keys, key_head, step, barrier);
      if (step > 0) {
        plan.source.load(slot.earlier_values, key_head + heads.keys, step - 1, barrier);
      } else {
        plan.source.load_queries(storage.queries, task,
                                 storage.query_ring.acquire(task.number, sizeof storage.queries));
      }
    }
  });
}

__device__ __forceinline__ void store(Fragment<kDim>& mixed, const op::Attention& op, int head,
                                      int first_query) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first_query + mixed.row(half);
    store_bf16<kDim>(mixed, half, op.out.row<uint16_t>(query) + head * op.heads.dim,
                     query < op.out.rows ? op.heads.dim : 0);
  }
}

template <typename Math>
__device__ __forceinline__ void attend(const Plan<Math>& plan, Storage<Math>& storage,
                                       const Task& task, int consumer, uint32_t& position) {
  auto& ring = storage.ring;
  const Mask mask{plan.op, task.first_query + consumer * kMmaRows};
  Math math(plan, task.head, mask.first_query, storage.scratch[consumer]);

  storage.query_ring.wait(task.number);
  ring.wait(position);
  math.start_scores(storage.queries, consumer, storage.at(position).keys);
  cute::warpgroup_wait<0>();
  math.template weigh</*kFirst=*/true>(storage.at(position).keys, mask, 0);
  ring.release_all(position++);
  math.pack_weights();
  ring.wait(position);
  // Each tile's softmax runs while the tensor cores mix the values of the tile before.
#pragma unroll 1
  for (int step = 1; step < task.steps; ++step, ++position) {
    const auto& slot = storage.at(position);
    math.start_scores(storage.queries, consumer, slot.keys);
    math.start_mixing(slot.earlier_values, step - 1);
    cute::warpgroup_wait<1>();
    math.template weigh</*kFirst=*/false>(slot.keys, mask, step);
    // This wait is a loop, which keeps the compiler from hoisting the next one above the
    // exponentials.
    ring.wait(position + 1);
    cute::warpgroup_wait<0>();
    ring.release_all(position);
    math.pack_weights();
    math.settle(step);
  }
  storage.query_ring.release(task.number);
  math.start_mixing(storage.at(position).earlier_values, task.steps - 1);
  cute::warpgroup_wait<0>();
  ring.release_all(position++);
  store(math.result(task.steps), plan.op, task.head, mask.first_query);
}

template <typename Math>
__global__ __launch_bounds__(kThreads,
                             1) void attention_kernel(const __grid_constant__ Plan<Math> plan) {
  auto& storage = shared_storage<Storage<Math>>();
  if (threadIdx.x == 0) {
    storage.query_ring.init(4 * kConsumers);
    storage.ring.init(kGroupThreads * kConsumers);
  }
  publish_rings(/*paired=*/false);
  follow_previous_kernel();

  const int group = warpgroup_index();
  if (group == 0) {
    cutlass::arch::warpgroup_reg_dealloc<32>();
    if (threadIdx.x == 0) load_tiles(plan, storage);
  } else {
    cutlass::arch::warpgroup_reg_alloc<160>();
    uint32_t position = 0;
    for_each_task(plan,
                  [&](const Task& task) { attend(plan, storage, task, group - 1, position); });
  }
}

template <typename Math>
void run(const Device& device, const op::Attention& op, const typename Math::Source& source) {
  const Plan<Math> plan{source, op,
                        std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(op.heads.dim)),
                        static_cast<int>(ceil_div(op.out.rows, kQueries))};
  const int blocks = std::min(plan.tasks_per_head * op.heads.queries, device.multiprocessors);
  launch(device, attention_kernel<Math>, {blocks, kThreads, sizeof(Storage<Math>)}, plan);
}

}  // namespace linocut::cuda::attention
