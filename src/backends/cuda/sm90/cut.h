#pragma once

#include "core/portable.h"

namespace linocut::cuda::attention {

constexpr int kConsumers = 3;
constexpr int kConsumerQueries = 64;
constexpr int kQueries = kConsumers * kConsumerQueries;

// How heads are cut into tasks. A task gives each consumer its queries, except in the last few
// heads: there, smaller tasks spread what would be a part-filled wave over all the blocks.
struct Cut {
  int whole_heads;
  int tasks_per_whole_head;
  int tasks_per_last_head;
  int last_task_queries;
  int tasks;

  struct Piece {
    int head, first_query, queries;
  };

  LINOCUT_SHARED Piece piece(int task) const {
    const int rest = task - whole_heads * tasks_per_whole_head;
    if (rest < 0) {
      return {task / tasks_per_whole_head, task % tasks_per_whole_head * kQueries, kQueries};
    }
    return {whole_heads + rest / tasks_per_last_head,
            rest % tasks_per_last_head * last_task_queries, last_task_queries};
  }
};

// The cut never changes the result, since a consumer's work is the same in any task.
Cut make_cut(int heads, int queries, int blocks);

}  // namespace linocut::cuda::attention
