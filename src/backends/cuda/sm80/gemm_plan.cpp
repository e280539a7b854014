#include "backends/cuda/sm80/gemm_plan.h"

#include <algorithm>

namespace linocut::cuda::gemm {

Plan make_plan(const Device& device, const Problem& problem, std::span<const TileShape> shapes) {
  constexpr int kBandRows = 1536;  // so that a wave is about square
  constexpr int kSumsPerLoadedRow = 48;
  const auto schedule = [&](TileShape shape) {
    return make_schedule(problem, shape, Shared::kNothing, kBandRows);
  };
  const TileShape best = std::ranges::min(shapes, {}, [&](TileShape shape) {
    return ceil_div(schedule(shape).units(), device.multiprocessors) *
           (shape.rows * shape.cols + kSumsPerLoadedRow * (shape.rows + shape.cols));
  });
  return {schedule(best), best, static_cast<int>(problem.x.rows / schedule(best).input_height()),
          static_cast<int>(packed_bytes(problem.x.type, problem.x.cols)), problem.tap_bytes()};
}

}  // namespace linocut::cuda::gemm
