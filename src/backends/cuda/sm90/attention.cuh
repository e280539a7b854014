#pragma once

#include <algorithm>

#include "backends/cuda/attention/task.cuh"
#include "backends/cuda/sm90/cut.h"
#include "backends/cuda/sm90/mma.cuh"
#include "backends/cuda/sm90/pipeline.cuh"

// Persistent attention for Hopper, after FlashAttention-3 (Shah et al., 2024). One thread loads,
// and each of three warpgroups takes 64 queries through all the keys.
namespace linocut::cuda::attention {

constexpr int kThreads = (kConsumers + 1) * kGroupThreads;
static_assert(kConsumerQueries == kMmaRows);

// The most whose scores and weights fit beside the result in a third of the registers.
constexpr int kBf16Keys = 80;

// Loads a head's tokens as boxes of 64 channels, with zeros past the head and past the last token.
class HeadReader {
 public:
  HeadReader(const Tensor& qkv, const op::Heads& heads, int tokens)
      : map_(make_tensor_map(qkv, {heads.dim, heads.slots(), qkv.rows},
                             {heads.dim * 2, qkv.row_bytes}, {1, tokens})) {}

  template <int kBoxes, int kBytes>
  __device__ void load(std::byte (&boxes)[kBoxes][kBytes], int channel, int head, int token,
                       Arrival arrival) const {
    for (int box = 0; box < kBoxes; ++box)
      copy_box(map_, {channel + box * kTileRowBytes / 2, head, token}, boxes[box], arrival);
  }

 private:
  CUtensorMap map_;
};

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

template <typename Math, typename Visit>
__device__ __forceinline__ void for_each_task(const Plan<Math>& plan, const Cut& cut, Visit visit) {
  uint32_t number = 0;
  for (int i = blockIdx.x; i < cut.tasks; i += gridDim.x) {
    const auto [part, first, most] = cut.piece(i);
    visit(make_task(plan, number++, part, first, most));
  }
}

template <typename Math>
__device__ __forceinline__ void load_tiles(const Plan<Math>& plan, const Cut& cut,
                                           Storage<Math>& storage) {
  const op::Heads& heads = plan.op.heads;
  uint32_t position = 0;
  for_each_task(plan, cut, [&](const Task& task) {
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
  const Mask mask{plan.op, task.first_query + consumer * kMmaRows, plan.prefix_steps};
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
                             1) void attention_kernel(const __grid_constant__ Plan<Math> plan,
                                                      const __grid_constant__ Cut cut) {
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
    if (threadIdx.x == 0) load_tiles(plan, cut, storage);
  } else {
    cutlass::arch::warpgroup_reg_alloc<160>();
    uint32_t position = 0;
    for_each_task(plan, cut,
                  [&](const Task& task) { attend(plan, storage, task, group - 1, position); });
  }
}

template <typename Math>
void run(const Device& device, const Plan<Math>& plan) {
  const Cut cut =
      make_cut(plan.op.heads.queries * Math::kParts, plan.op.out.rows, device.multiprocessors);
  const int blocks = std::min(cut.tasks, device.multiprocessors);
  launch(device, attention_kernel<Math>, {blocks, kThreads, sizeof(Storage<Math>)}, plan, cut);
}

}  // namespace linocut::cuda::attention
