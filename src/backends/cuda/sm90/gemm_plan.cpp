#include "backends/cuda/sm90/gemm_plan.h"

#include <algorithm>
#include <cmath>

namespace linocut::cuda::gemm {
namespace {

constexpr int kBandRows = 4608;

int units_at_once(const Device& device, const Schedule& schedule) {
  return device.multiprocessors / (schedule.paired() ? 2 : 1);
}

// Clock cycles for one step of depth, over all waves. A step waits for the slower of the tensor
// cores and the L2 cache. A small share of the faster one is added, for the power that it draws.
double estimate(const Device& device, const Schedule& schedule, TileShape shape) {
  constexpr double kSumsPerCycle = 32;
  constexpr double kBytesPerCycle = 44;
  constexpr double kPairCycles = 16;
  constexpr double kIdleShare = 0.5;  // idle multiprocessors leave their power to the rest
  const double inputs = std::min<int64_t>(shape.rows, schedule.grid.cells());
  const double loaded = inputs / (schedule.shared == Shared::kInputs ? 2 : 1) +
                        shape.cols / (schedule.shared == Shared::kWeights ? 2.0 : 1.0);
  const double load = loaded * kTileRowBytes / kBytesPerCycle;
  const double multiply = shape.rows * shape.cols / kSumsPerCycle;
  const double step = std::max(load, multiply) + 0.2 * std::min(load, multiply) +
                      (schedule.paired() ? kPairCycles : 0);
  const double waves = static_cast<double>(schedule.units()) / units_at_once(device, schedule);
  return step * std::lerp(waves, std::ceil(waves), kIdleShare);
}

CUtensorMap map_inputs(const Tensor& x, const Schedule& schedule) {
  Grid box = schedule.patch;
  if (schedule.shared == Shared::kInputs) (box.height > 1 ? box.height : box.width) /= 2;
  const int height = schedule.input_height();
  return make_tensor_map(x, {x.cols, x.rows / height, height},
                         {x.row_bytes, x.row_bytes * schedule.grid.width * schedule.stride},
                         {box.width, box.height}, kTileRowBytes, schedule.stride);
}

CUtensorMap map_weights(const Problem& problem, const Plan& plan) {
  const Tensor& weight = problem.weight;
  const int taps = problem.taps_per_side * problem.taps_per_side;
  const bool halves = problem.gated || plan.schedule.shared == Shared::kWeights;
  return make_tensor_map(weight, {problem.x.cols, taps, weight.rows},
                         {problem.tap_bytes(), weight.row_bytes},
                         {1, plan.shape.cols / (halves ? 2 : 1)});
}

}  // namespace

Plan make_plan(const Device& device, const Problem& problem, std::span<const TileShape> shapes) {
  Plan plan{};
  double best = 0;
  for (const TileShape shape : shapes) {
    for (const Shared shared : {Shared::kNothing, Shared::kInputs, Shared::kWeights}) {
      const Schedule schedule = make_schedule(problem, shape, shared, kBandRows);
      const double cycles = estimate(device, schedule, shape);
      if (best != 0 && cycles >= best) continue;
      best = cycles;
      plan.schedule = schedule;
      plan.shape = shape;
    }
  }
  plan.inputs = map_inputs(problem.x, plan.schedule);
  plan.weights = map_weights(problem, plan);
  plan.blocks = std::min(plan.schedule.units(), units_at_once(device, plan.schedule)) *
                (plan.schedule.paired() ? 2 : 1);
  return plan;
}

}  // namespace linocut::cuda::gemm
