#pragma once

#include "backends/cuda/attention/task.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/sm80/group_mma.cuh"

// Portable attention, after FlashAttention-2 (Dao, 2023). A block takes 64 queries through all the
// keys. Values load while the scores are computed, and the next keys while the values are mixed.
namespace linocut::cuda::attention {

// The most with which two blocks share the smallest multiprocessor.
constexpr int kBf16Keys = 64;

// Loads a head's tokens as boxes of 64 channels, with zeros past the head and past the last token.
class HeadReader {
 public:
  HeadReader(const Tensor& qkv, const op::Heads& heads, int /*tokens*/)
      : qkv_(qkv), dim_(heads.dim) {}

  template <int kBoxes, int kBytes>
  __device__ void load(std::byte (&boxes)[kBoxes][kBytes], int channel, int head, int token,
                       Arrival /*unused*/) const {
    constexpr int kChunks = kTileRowBytes / kChunkBytes;
    const int row = threadIdx.x / kChunks;
    const int chunk = threadIdx.x % kChunks;
    const int own_channel = channel + chunk * 8;
    const int rows_left = static_cast<int>(qkv_.rows) - token - row;
    const uint16_t* from = qkv_.row<uint16_t>(token + row) + head * dim_ + own_channel;
#pragma unroll
    for (int first = 0; first < kBytes / kTileRowBytes; first += kGroupThreads / kChunks) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const bool inside = first < rows_left && own_channel + box * 64 < dim_;
        copy_chunk(from + first * (qkv_.row_bytes / 2) + box * 64,
                   boxes[box] + first * kTileRowBytes + swizzled<kTileRowBytes>(row, chunk),
                   inside ? kChunkBytes : 0);
      }
    }
  }

 private:
  Tensor qkv_;
  int dim_;
};

template <typename Math>
struct Storage {
  typename Math::Queries queries;
  typename Math::Keys keys;
  typename Math::Values values;
  typename Math::Scratch scratch;
};

template <typename Math>
__global__ __launch_bounds__(kGroupThreads) void attention_kernel(
    const __grid_constant__ Plan<Math> plan) {
  auto& storage = shared_storage<Storage<Math>>();
  const op::Heads& heads = plan.op.heads;
  const int tasks = (static_cast<int>(plan.op.out.rows) + kMmaRows - 1) / kMmaRows;
  const Task task = make_task(plan, 0, blockIdx.x / tasks, blockIdx.x % tasks * kMmaRows, kMmaRows);
  const int key_head = heads.key_slot(task.head);
  const Mask mask{plan.op, task.first_query, plan.prefix_steps};
  plan.source.load_queries(storage.queries, heads.query_slot(task.head), task.first_query, {});
  plan.source.load(storage.keys, key_head, 0, 0, {});
  Math math(plan, task.head, task.first_query, storage.scratch);

  const auto take_step = [&]<bool kFirst>(int step) {
    await_copies<0>();
    plan.source.load(storage.values, key_head + heads.keys, task.part, step, {});
    math.start_scores(storage.queries, storage.keys);
    math.template weigh<kFirst>(storage.keys, mask, step);
    math.pack_weights();
    if (!kFirst) math.settle(step);
    await_copies<0>();
    if (step + 1 < task.steps) plan.source.load(storage.keys, key_head, 0, step + 1, {});
    math.start_mixing(storage.values, step);
  };
  take_step.template operator()<true>(0);
#pragma unroll 1
  for (int step = 1; step < task.steps; ++step) take_step.template operator()<false>(step);
  store<Math>(math.result(plan, task), plan.op, task, task.first_query);
}

template <typename Math>
void run(const Device& device, const Plan<Math>& plan) {
  const int64_t blocks =
      plan.op.heads.queries * Math::kParts * ceil_div(plan.op.out.rows, kMmaRows);
  launch(device, attention_kernel<Math>, {blocks, kGroupThreads, sizeof(Storage<Math>)}, plan);
}

}  // namespace linocut::cuda::attention
