#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cuda/attention/cut.h"
#include "backends/cuda/sm90/mma.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "ops/ops.h"

// Persistent attention for Hopper, after FlashAttention-3 (Shah et al., 2024). One thread loads,
// and each of three warpgroups takes 64 queries through all the keys. This file holds the order of
// the work. A `Math` class holds the layouts and the arithmetic of one precision.
namespace linocut::cuda::attention {

// Channels of the result that one task gives. A wider head takes a task for each part.
constexpr int kDim = op::kHeadDim;
constexpr int kThreads = (kConsumers + 1) * kGroupThreads;
static_assert(kConsumerQueries == kMmaRows);

template <typename Math>
struct Storage {
  // What one step needs. The first has only keys, and one after the last has only values.
  struct Slot {
    typename Math::Keys keys;
    typename Math::Values earlier_values;
  };

  typename Math::Queries queries[kConsumers];
  Slot slots[Math::kSlots];
  typename Math::Scratch scratch[kConsumers];
  Ring<1> query_ring;
  Ring<Math::kSlots> ring;

  __device__ Slot& at(uint32_t position) { return slots[ring.slot(position)]; }
};

template <typename Math>
struct Plan {
  typename Math::Source source;
  op::Attention op;
  float scale;  // from a score to a power of two
  Cut cut;
};

struct Task {
  uint32_t number;  // within this block
  int head, part, first_query, consumers, steps;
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
    const int tokens = op.qkv.rows;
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
  const op::Attention& op = plan.op;
  uint32_t number = 0;
  for (int i = blockIdx.x; i < plan.cut.tasks; i += gridDim.x) {
    const auto [part, first, most] = plan.cut.piece(i);
    const int queries = min(most, static_cast<int>(op.out.rows) - first);
    const int keys = op.causal ? first + queries : op.qkv.rows;
    visit(Task{number++, part / Math::kParts, part % Math::kParts, first,
               (queries + kMmaRows - 1) / kMmaRows, (keys + Math::kKeys - 1) / Math::kKeys});
  }
}

template <typename Math>
__device__ __forceinline__ void load_tiles(const Plan<Math>& plan, Storage<Math>& storage) {
  const op::Heads& heads = plan.op.heads;
  uint32_t position = 0;
  for_each_task(plan, [&](const Task& task) {
    const int key_head = heads.key_slot(task.head);
    for (int step = 0; step <= task.steps; ++step, ++position) {
      auto& slot = storage.at(position);
      uint64_t* barrier =
          storage.ring.acquire(position, (step < task.steps) * sizeof slot.keys +
                                             (step > 0) * sizeof slot.earlier_values);
      if (step < task.steps) plan.source.load(slot.keys, key_head, 0, step, barrier);
      if (step > 0) {
        plan.source.load(slot.earlier_values, key_head + heads.keys, task.part, step - 1, barrier);
        continue;
      }
      barrier = storage.query_ring.acquire(task.number, task.consumers * sizeof storage.queries[0]);
      for (int i = 0; i < task.consumers; ++i) {
        plan.source.load_queries(storage.queries[i], heads.query_slot(task.head),
                                 task.first_query + i * kMmaRows, barrier);
      }
    }
  });
}

__device__ __forceinline__ void apply_gates(auto& mixed, const op::Attention& op, const Task& task,
                                            int half, int query) {
  const int dim = op.heads.dim;
  const uint32_t* gates = op.qkv.row<uint32_t>(min(query, static_cast<int>(op.out.rows) - 1)) +
                          (op.heads.query_slot(task.head) + 1) * dim / 2;
#pragma unroll
  for (int pair = 0; pair < kDim / 8; ++pair) {
    const float2 gate = unpack_bf16(gates[min(task.part * kDim + mixed.col(pair), dim - 2) / 2]);
    mixed.at(half, pair, 0) = gated_by(mixed.at(half, pair, 0), gate.x);
    mixed.at(half, pair, 1) = gated_by(mixed.at(half, pair, 1), gate.y);
  }
}

// Only the kernel for wide heads has the code for gates.
template <typename Math>
__device__ __forceinline__ void store(auto& mixed, const op::Attention& op, const Task& task,
                                      int first_query) {
  const int skipped = task.part * kDim;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first_query + mixed.row(half);
    if (Math::kParts > 1 && op.heads.gated) apply_gates(mixed, op, task, half, query);
    store_bf16<kDim>(mixed, half, op.out.row<uint16_t>(query) + task.head * op.heads.dim + skipped,
                     query < op.out.rows ? op.heads.dim - skipped : 0);
  }
}

// A consumer that has no queries in a task still passes each slot on.
template <typename Math>
__device__ __forceinline__ void stand_by(Storage<Math>& storage, const Task& task,
                                         uint32_t& position) {
  storage.query_ring.wait(task.number);
  storage.query_ring.release(task.number);
#pragma unroll 1
  for (int step = 0; step <= task.steps; ++step, ++position) {
    storage.ring.wait(position);
    storage.ring.release_all(position);
  }
}

template <typename Math>
__device__ __forceinline__ void attend(const Plan<Math>& plan, Storage<Math>& storage,
                                       const Task& task, int consumer, uint32_t& position) {
  if (consumer >= task.consumers) return stand_by(storage, task, position);
  auto& ring = storage.ring;
  const Mask mask{plan.op, task.first_query + consumer * kMmaRows};
  Math math(plan, task.head, mask.first_query, storage.scratch[consumer]);

  storage.query_ring.wait(task.number);
  ring.wait(position);
  math.start_scores(storage.queries[consumer], storage.at(position).keys);
  cute::warpgroup_wait<0>();
  math.template weigh</*kFirst=*/true>(storage.at(position).keys, mask, 0);
  ring.release_all(position++);
  math.pack_weights();
  ring.wait(position);
  // Each tile's softmax runs while the tensor cores mix the values of the tile before.
#pragma unroll 1
  for (int step = 1; step < task.steps; ++step, ++position) {
    const auto& slot = storage.at(position);
    math.start_scores(storage.queries[consumer], slot.keys);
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
  store<Math>(math.result(plan, task), plan.op, task, mask.first_query);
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
  const Plan<Math> plan{
      source, op, std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(op.heads.dim)),
      make_cut(op.heads.queries * Math::kParts, op.out.rows, device.multiprocessors)};
  const int blocks = std::min(plan.cut.tasks, device.multiprocessors);
  launch(device, attention_kernel<Math>, {blocks, kThreads, sizeof(Storage<Math>)}, plan);
}

}  // namespace linocut::cuda::attention
