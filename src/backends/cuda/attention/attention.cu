#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cuda/attention/kernel.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {

void run(const Device& device, const op::Attention& op) {
  using namespace attention;
  const op::Heads& heads = op.heads;
  const auto map = [&](int rows) {
    return make_tensor_map(op.qkv, {heads.dim, heads.queries + 2 * heads.keys, op.qkv.rows},
                           {heads.dim * 2, op.qkv.row_bytes}, {1, rows});
  };
  const Plan plan{.queries = map(kQueries),
                  .context = map(kKeys),
                  .op = op,
                  .scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(heads.dim)),
                  .tasks_per_head = static_cast<int>(ceil_div(op.qkv.rows, kQueries))};
  const int blocks = std::min(plan.tasks_per_head * heads.queries, device.multiprocessors);
  launch(device, attention_kernel, {blocks, kThreads, sizeof(Storage)}, plan);
}

}  // namespace linocut::cuda
