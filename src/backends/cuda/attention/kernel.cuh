#pragma once

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "ops/ops.h"

// Persistent BF16 attention for Hopper, after FlashAttention-3 (Shah et al., 2024). One thread
// loads, and each consumer warpgroup takes 64 queries through all the keys. Narrower heads are
// padded with zeros by the copy engine.
namespace linocut::cuda::attention {

constexpr int kDim = op::kMaxHeadDim;
constexpr int kBoxChannels = kTileRowBytes / 2;

template <int kRows>
struct HeadTile {
  static constexpr int kBoxBytes = kRows * kTileRowBytes;
  std::byte boxes[kDim / kBoxChannels][kBoxBytes];

  static __device__ constexpr int offset_of(int channel) {
    return channel / kBoxChannels * kBoxBytes + channel % kBoxChannels * 2;
  }
};

template <int kConsumerCount, int kKeyCount, int kModeValue>
struct Shape {
  static constexpr int kConsumers = kConsumerCount;
  static constexpr int kKeys = kKeyCount;
  static constexpr int kMode = kModeValue;
  static constexpr int kQueries = kConsumers * kMmaRows;
  static constexpr int kThreads = (kConsumers + 1) * kGroupThreads;
  static constexpr int kSlots =
      (kMaxSharedBytes - 1024 - sizeof(HeadTile<kQueries>)) / sizeof(HeadTile<kKeys>);

  struct Storage {
    HeadTile<kQueries> queries;
    HeadTile<kKeys> slots[kSlots];  // keys and values by turns
    Ring<1> query_ring;
    Ring<kSlots> ring;
  };
};

struct Plan {
  CUtensorMap queries;  // both [channel, head, token] over the same tensor
  CUtensorMap context;
  op::Attention op;
  float scale;  // from a score to a power of two
  int units_per_head;
  bool paired;  // two blocks take neighbouring queries, and share keys and values
};

struct Task {
  int head, first_query, steps;
};

// Calls visit(task, number) for each task of this block.
template <typename Shape, typename Visit>
__device__ __forceinline__ void for_each_task(const Plan& plan, Visit visit) {
  const int blocks = plan.paired ? 2 : 1;
  const int tokens = plan.op.qkv.rows;
  uint32_t number = 0;
  for (int unit = blockIdx.x / blocks; unit < plan.units_per_head * plan.op.heads.queries;
       unit += gridDim.x / blocks) {
    const int first = (unit % plan.units_per_head * blocks + blockIdx.x % blocks) * Shape::kQueries;
    const int keys = plan.op.causal ? min(tokens, first + Shape::kQueries) : tokens;
    visit(Task{unit / plan.units_per_head, first, (keys + Shape::kKeys - 1) / Shape::kKeys},
          number++);
  }
}

template <typename Shape>
__device__ __forceinline__ void load_tiles(const Plan& plan, typename Shape::Storage& storage) {
  const op::Heads& heads = plan.op.heads;
  uint32_t position = 0;
  const auto load_context = [&](int head, int step) {
    auto& slot = storage.slots[storage.ring.slot(position)];
    uint64_t* barrier = storage.ring.acquire(position++, sizeof slot);
    for (int box = 0; box < 2; ++box) {
      if (plan.paired && box != blockIdx.x % 2) continue;
      copy_box(plan.context, {box * kBoxChannels, head, step * Shape::kKeys}, slot.boxes[box],
               barrier, plan.paired);
    }
  };
  for_each_task<Shape>(plan, [&](const Task& task, uint32_t number) {
    const int key_head = heads.queries + task.head / (heads.queries / heads.keys);
    load_context(key_head, 0);
    uint64_t* barrier = storage.query_ring.acquire(number, sizeof storage.queries);
    for (int box = 0; box < 2; ++box) {
      copy_box(plan.queries, {box * kBoxChannels, task.head, task.first_query},
               storage.queries.boxes[box], barrier);
    }
    for (int step = 1; step < task.steps; ++step) {
      if (Shape::kMode != 0) load_context(key_head, step);
      load_context(key_head + heads.keys, step - 1);
      if (Shape::kMode == 0) load_context(key_head, step);
    }
    load_context(key_head + heads.keys, task.steps - 1);
  });
  storage.ring.drain(position);
}

template <typename Shape>
class Consumer {
 public:
  __device__ Consumer(const Plan& plan, typename Shape::Storage& storage, int index)
      : plan_(plan), storage_(storage), index_(index) {}

  __device__ __forceinline__ void attend(const Task& task, uint32_t number) {
    const int first_query = task.first_query + index_ * kMmaRows;
    Fragment<kDim> mixed = {};
    Weights weights;
    OnlineSoftmax softmax;
    storage_.query_ring.wait(number);
    if constexpr (Shape::kMode == 0) {
#pragma unroll 1
      for (int step = 0; step < task.steps; ++step) {
        Fragment<kKeys> scores;
        start_scores(scores, position_);
        finish<0>(scores, position_++);
        if (step == task.steps - 1) storage_.query_ring.release(number, false);
        mask(scores, first_query, step);
        softmax.weigh(scores, plan_.scale);
        pack(scores, weights);
        softmax.correct(mixed);
        start_mixing(mixed, weights, position_);
        finish<0>(mixed, position_++);
      }
    } else {
      Fragment<kKeys> scores;
      start_scores(scores, position_);
      finish<0>(scores, position_++);
      mask(scores, first_query, 0);
      softmax.weigh(scores, plan_.scale);
      pack(scores, weights);
      // Each tile's softmax runs while the tensor cores mix the values of the tile before.
#pragma unroll 1
      for (int step = 1; step < task.steps; ++step, position_ += 2) {
        if (Shape::kMode == 2) await_turn(index_);
        start_scores(scores, position_);
        start_mixing(mixed, weights, position_ + 1);
        if (Shape::kMode == 2) give_turn((index_ + 1) % Shape::kConsumers);
        finish<1>(scores, position_);
        mask(scores, first_query, step);
        softmax.weigh(scores, plan_.scale);
        finish<0>(mixed, position_ + 1);
        softmax.correct(mixed);
        pack(scores, weights);
      }
      storage_.query_ring.release(number, false);
      start_mixing(mixed, weights, position_);
      finish<0>(mixed, position_++);
    }
    softmax.normalize(mixed);
    store(mixed, task.head, first_query);
  }

 private:
  static constexpr int kKeys = Shape::kKeys;
  using Weights = uint32_t[kKeys / 4];

  __device__ __forceinline__ const void* wait_for(uint32_t position) {
    storage_.ring.wait(position);
    return &storage_.slots[storage_.ring.slot(position)];
  }

  __device__ __forceinline__ void start_scores(Fragment<kKeys>& scores, uint32_t position) {
    const Operand queries(&storage_.queries.boxes[0][index_ * kMmaRows * kTileRowBytes]);
    const Operand keys(wait_for(position));
    cute::warpgroup_arrive();
#pragma unroll
    for (int channel = 0; channel < kDim; channel += 16) {
      mma<Bf16>(scores, queries.at(HeadTile<Shape::kQueries>::offset_of(channel)),
                keys.at(HeadTile<kKeys>::offset_of(channel)), channel > 0);
    }
    cute::warpgroup_commit_batch();
  }

  __device__ __forceinline__ void start_mixing(Fragment<kDim>& mixed, Weights& weights,
                                               uint32_t position) {
    const Operand values(wait_for(position), HeadTile<kKeys>::kBoxBytes);
    mixed.fence();
    for (uint32_t& pair : weights) cute::warpgroup_fence_operand(pair);
    cute::warpgroup_arrive();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      mma_from_registers(mixed, &weights[key / 4], values.at(key * kTileRowBytes));
    }
    cute::warpgroup_commit_batch();
  }

  // Waits for the product that fills `result`, after which kLater more were started.
  template <int kLater, typename Result>
  __device__ __forceinline__ void finish(Result& result, uint32_t position) {
    cute::warpgroup_wait<kLater>();
    result.fence();
    storage_.ring.release(position, plan_.paired);
  }

  __device__ __forceinline__ void mask(Fragment<kKeys>& scores, int first_query, int step) const {
    const int tokens = plan_.op.qkv.rows;
    if (!plan_.op.causal && (step + 1) * kKeys <= tokens) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int end = plan_.op.causal ? first_query + scores.row(half) + 1 : tokens;
      const int visible = end - step * kKeys - scores.col(0);
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        if (i / 2 * 8 + i % 2 >= visible) scores.at(half, i / 2, i % 2) = -INFINITY;
      }
    }
  }

  static __device__ __forceinline__ void pack(const Fragment<kKeys>& scores, Weights& weights) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      weights[i] = pack_bf16(scores.values[2 * i], scores.values[2 * i + 1]);
    }
  }

  __device__ __forceinline__ void store(Fragment<kDim>& mixed, int head, int first_query) const {
    const Tensor& out = plan_.op.out;
    const int dim = plan_.op.heads.dim;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + mixed.row(half);
      store_bf16<kDim>(mixed, half, out.row<uint16_t>(query) + head * dim,
                       query < out.rows ? dim : 0);
    }
  }

  const Plan& plan_;
  typename Shape::Storage& storage_;
  int index_;
  uint32_t position_ = 0;
};

template <typename Shape>
__global__ __launch_bounds__(Shape::kThreads, 1) void attention_kernel(
    const __grid_constant__ Plan plan) {
  constexpr int kConsumerWarps = 4 * Shape::kConsumers;
  auto& storage = shared_storage<typename Shape::Storage>();
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&plan.queries);
    cute::prefetch_tma_descriptor(&plan.context);
    storage.query_ring.init(kConsumerWarps);
    storage.ring.init(kConsumerWarps * (plan.paired ? 2 : 1));
  }
  publish_rings(plan.paired);
  follow_previous_kernel();

  const int group = warpgroup_index();
  if (group == 0) {
    cutlass::arch::warpgroup_reg_dealloc<Shape::kConsumers == 2 ? 40 : 32>();
    if (threadIdx.x == 0) load_tiles<Shape>(plan, storage);
  } else {
    cutlass::arch::warpgroup_reg_alloc<Shape::kConsumers == 2 ? 232 : 160>();
    if (Shape::kMode == 2 && group == Shape::kConsumers) give_turn(0);
    Consumer<Shape> consumer(plan, storage, group - 1);
    for_each_task<Shape>(plan,
                         [&](const Task& task, uint32_t number) { consumer.attend(task, number); });
    if (Shape::kMode == 2 && group == 1) await_turn(0);  // leaves no barrier half-way
  }
}

}  // namespace linocut::cuda::attention
