#include "backends/cuda/sm90/cut.h"

namespace linocut::cuda::attention {

Cut make_cut(int heads, int queries, int blocks) {
  const int per_head = ceil_div(queries, kQueries);
  const int full_waves = heads * per_head / blocks;
  Cut cut{full_waves * blocks / per_head, per_head};
  do {
    cut.last_task_queries += kConsumerQueries;
    cut.tasks_per_last_head = ceil_div(queries, cut.last_task_queries);
    cut.tasks = cut.whole_heads * per_head + (heads - cut.whole_heads) * cut.tasks_per_last_head;
  } while (cut.tasks > (full_waves + 1) * blocks);
  return cut;
}

}  // namespace linocut::cuda::attention
