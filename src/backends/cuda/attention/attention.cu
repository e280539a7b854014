#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cuda/attention/kernel.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace attention {
namespace {

template <typename Shape>
void run_on(const Device& device, const op::Attention& op) {
  const op::Heads& heads = op.heads;
  const auto map = [&](int rows) {
    return make_tensor_map(op.qkv, {heads.dim, heads.queries + 2 * heads.keys, op.qkv.rows},
                           {heads.dim * 2, op.qkv.row_bytes}, {1, rows});
  };
  const int tiles = ceil_div(op.qkv.rows, Shape::kQueries);
  const auto waves = [&](int blocks) {
    return ceil_div(ceil_div(tiles, blocks) * heads.queries, device.multiprocessors / blocks);
  };
  // Causal neighbours stop at different keys, so they cannot share them.
  const bool paired = !op.causal && tiles > 1 && tune("T_PAIR", waves(2) == waves(1));
  const int blocks = paired ? 2 : 1;
  const Plan plan{.queries = map(Shape::kQueries),
                  .context = map(Shape::kKeys),
                  .op = op,
                  .scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(heads.dim)),
                  .units_per_head = static_cast<int>(ceil_div(tiles, blocks)),
                  .paired = paired};
  const int at_once = std::min(plan.units_per_head * heads.queries, device.multiprocessors / blocks);
  launch(device, attention_kernel<Shape>,
         {at_once * blocks, Shape::kThreads, sizeof(typename Shape::Storage), blocks}, plan);
}

}  // namespace
}  // namespace attention

void run(const Device& device, const op::Attention& op) {
  using attention::run_on;
  using attention::Shape;
  switch (tune("T_ATTN", 0)) {
    case 0: return run_on<Shape<2, 176, 2>>(device, op);
    case 1: return run_on<Shape<2, 128, 2>>(device, op);
    case 2: return run_on<Shape<2, 144, 2>>(device, op);
    case 3: return run_on<Shape<3, 80, 1>>(device, op);
    case 4: return run_on<Shape<3, 128, 0>>(device, op);
    case 5: return run_on<Shape<3, 80, 2>>(device, op);
    case 6: return run_on<Shape<3, 96, 0>>(device, op);
  }
}

}  // namespace linocut::cuda
