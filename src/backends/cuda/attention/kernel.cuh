#pragma once

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "ops/ops.h"

// Persistent BF16 attention for Hopper, after FlashAttention-3 (Shah et al., 2024). One thread
// loads, and each of three warpgroups takes 64 queries through all the keys. Narrower heads are
// padded with zeros by the copy engine.
namespace linocut::cuda::attention {

constexpr int kDim = op::kMaxHeadDim;
constexpr int kConsumers = 3;
constexpr int kQueries = kConsumers * kMmaRows;
// The most whose scores and weights fit beside the result in a third of the registers.
constexpr int kKeys = 80;
constexpr int kThreads = (kConsumers + 1) * kGroupThreads;

template <int kRows>
struct HeadTile {
  static constexpr int kBoxChannels = kTileRowBytes / 2;
  static constexpr int kBoxBytes = kRows * kTileRowBytes;

  std::byte boxes[kDim / kBoxChannels][kBoxBytes];

  static __device__ constexpr int offset_of(int channel) {
    return channel / kBoxChannels * kBoxBytes + channel % kBoxChannels * 2;
  }

  __device__ void load(const CUtensorMap& map, int head, int token, uint64_t* barrier) {
    for (int box = 0; box < kDim / kBoxChannels; ++box) {
      copy_box(map, {box * kBoxChannels, head, token}, boxes[box], barrier);
    }
  }
};

struct Storage {
  static constexpr int kSlots = 8;

  HeadTile<kQueries> queries;
  HeadTile<kKeys> slots[kSlots];  // in the order of use: keys 0, keys 1, values 0, keys 2, ...
  Ring<1> query_ring;
  Ring<kSlots> ring;

  __device__ HeadTile<kKeys>& at(uint32_t position) { return slots[ring.slot(position)]; }
};

struct Plan {
  CUtensorMap queries;  // both [channel, head, token] over the same tensor
  CUtensorMap context;
  op::Attention op;
  float scale;  // from a score to a power of two
  int tasks_per_head;
};

struct Task {
  uint32_t number;  // within this block
  int head, first_query, steps;
};

template <typename Visit>
__device__ __forceinline__ void for_each_task(const Plan& plan, Visit visit) {
  const int tokens = plan.op.qkv.rows;
  uint32_t number = 0;
  for (int i = blockIdx.x; i < plan.tasks_per_head * plan.op.heads.queries; i += gridDim.x) {
    const int first = i % plan.tasks_per_head * kQueries;
    const int keys = plan.op.causal ? min(tokens, first + kQueries) : tokens;
    visit(Task{number++, i / plan.tasks_per_head, first, (keys + kKeys - 1) / kKeys});
  }
}

__device__ __forceinline__ void load_tiles(const Plan& plan, Storage& storage) {
  const op::Heads& heads = plan.op.heads;
  uint32_t position = 0;
  const auto load_context = [&](int head, int step) {
    uint64_t* barrier = storage.ring.acquire(position, sizeof(HeadTile<kKeys>));
    storage.at(position++).load(plan.context, head, step * kKeys, barrier);
  };
  for_each_task(plan, [&](const Task& task) {
    const int key_head = heads.queries + task.head / (heads.queries / heads.keys);
    load_context(key_head, 0);
    storage.queries.load(plan.queries, task.head, task.first_query,
                         storage.query_ring.acquire(task.number, sizeof storage.queries));
    for (int step = 0; step < task.steps; ++step) {
      if (step + 1 < task.steps) load_context(key_head, step + 1);
      load_context(key_head + heads.keys, step);
    }
  });
}

class Consumer {
 public:
  __device__ Consumer(const Plan& plan, Storage& storage, int index)
      : plan_(plan), storage_(storage), index_(index) {}

  __device__ __forceinline__ void attend(const Task& task) {
    const int first_query = task.first_query + index_ * kMmaRows;
    Fragment<kDim> mixed = {};
    Fragment<kKeys> scores;
    Weights weights;
    OnlineSoftmax softmax;

    storage_.query_ring.wait(task.number);
    storage_.ring.wait(position_);
    start_scores(scores, position_);
    finish<0>(scores, position_++);
    mask(scores, first_query, 0);
    softmax.weigh(scores, plan_.scale);
    pack(scores, weights);
    storage_.ring.wait(position_);
    // Each tile's softmax runs while the tensor cores mix the values of the tile before.
#pragma unroll 1
    for (int step = 1; step < task.steps; ++step, position_ += 2) {
      start_scores(scores, position_);
      storage_.ring.wait(position_ + 1);
      start_mixing(mixed, weights, position_ + 1);
      finish<1>(scores, position_);
      mask(scores, first_query, step);
      softmax.weigh(scores, plan_.scale);
      // This wait is a loop, which keeps the compiler from hoisting the next one above the
      // exponentials.
      scores.fence();
      storage_.ring.wait(position_ + 2);
      finish<0>(mixed, position_ + 1);
      softmax.correct(mixed);
      pack(scores, weights);
    }
    storage_.query_ring.release(task.number);
    start_mixing(mixed, weights, position_);
    finish<0>(mixed, position_++);
    softmax.normalize(mixed);
    store(mixed, task.head, first_query);
  }

 private:
  using Weights = uint32_t[kKeys / 4];

  __device__ __forceinline__ void start_scores(Fragment<kKeys>& scores, uint32_t position) {
    const Operand queries(&storage_.queries.boxes[0][index_ * kMmaRows * kTileRowBytes]);
    const Operand keys(&storage_.at(position));
    cute::warpgroup_arrive();
#pragma unroll
    for (int channel = 0; channel < kDim; channel += 16) {
      mma<Bf16>(scores, queries.at(HeadTile<kQueries>::offset_of(channel)),
                keys.at(HeadTile<kKeys>::offset_of(channel)), channel > 0);
    }
    cute::warpgroup_commit_batch();
  }

  __device__ __forceinline__ void start_mixing(Fragment<kDim>& mixed, Weights& weights,
                                               uint32_t position) {
    const Operand values(&storage_.at(position), HeadTile<kKeys>::kBoxBytes);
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
    storage_.ring.release(position);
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
  Storage& storage_;
  int index_;
  uint32_t position_ = 0;
};

static __global__ __launch_bounds__(kThreads,
                                    1) void attention_kernel(const __grid_constant__ Plan plan) {
  auto& storage = shared_storage<Storage>();
  if (threadIdx.x == 0) {
    prefetch_map(plan.queries);
    prefetch_map(plan.context);
    storage.query_ring.init(4 * kConsumers);
    storage.ring.init(4 * kConsumers);
  }
  publish_rings(/*paired=*/false);
  follow_previous_kernel();

  const int group = warpgroup_index();
  if (group == 0) {
    cutlass::arch::warpgroup_reg_dealloc<32>();
    if (threadIdx.x == 0) load_tiles(plan, storage);
  } else {
    cutlass::arch::warpgroup_reg_alloc<160>();
    Consumer consumer(plan, storage, group - 1);
    for_each_task(plan, [&](const Task& task) { consumer.attend(task); });
  }
}

}  // namespace linocut::cuda::attention
