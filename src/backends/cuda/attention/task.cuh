#pragma once

#include <cmath>
#include <numbers>

#include "backends/cuda/fragment.cuh"
#include "ops/ops.h"

// What attention's kernels share. A kernel holds the order of the work on one kind of card, and a
// `Math` class holds the layouts and the arithmetic of one precision.
namespace linocut::cuda::attention {

// Channels of the result that one task gives. A wider head takes a task for each part.
constexpr int kDim = op::kHeadDim;

// The prefix's steps come first, and it has no query heads.
struct Segments {
  int prefix_steps, first_key;

  Segments(const op::Attention& op, int keys_per_step)
      : prefix_steps(ceil_div(op.prefix.heads.rows, keys_per_step)),
        first_key(op.heads.first_key()) {}
};

template <typename Math>
struct Plan {
  typename Math::Source source;
  op::Attention op;
  // From a score to a power of two.
  float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(op.heads.dim));
  uint32_t prefix_steps = source.segments.prefix_steps;
};

struct Task {
  uint32_t number;  // within this block
  int head, part, first_query, consumers, steps;
};

// `part` counts through those of all heads.
template <typename Math>
__device__ __forceinline__ Task make_task(const Plan<Math>& plan, uint32_t number, int part,
                                          int first_query, int most_queries) {
  const op::Attention& op = plan.op;
  const int queries = min(most_queries, static_cast<int>(op.out.rows) - first_query);
  const int keys = op.causal ? first_query + queries : op.qkv.rows;
  return {number,
          part / Math::kParts,
          part % Math::kParts,
          first_query,
          (queries + kMmaRows - 1) / kMmaRows,
          static_cast<int>(plan.prefix_steps) + (keys + Math::kKeys - 1) / Math::kKeys};
}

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
  uint32_t prefix_steps;

  template <bool kPrefixed, int kKeys>
  __device__ __forceinline__ void apply(Fragment<kKeys>& scores, int step) const {
    const bool in_prefix = kPrefixed && step < prefix_steps;
    const bool causal = op.causal && !in_prefix;
    const int tokens = in_prefix ? op.prefix.heads.rows : op.qkv.rows;
    if (kPrefixed && !in_prefix) step -= prefix_steps;
    if (!causal && (step + 1) * kKeys <= tokens) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int end = causal ? first_query + scores.row(half) + 1 : tokens;
      const int visible = end - step * kKeys - scores.col(0);
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        if (i / 2 * 8 + i % 2 >= visible) scores.at(half, i / 2, i % 2) = -INFINITY;
      }
    }
  }
};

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

}  // namespace linocut::cuda::attention
