#include "backends/cuda/gemm/schedule.h"

namespace linocut::cuda::gemm {

Schedule make_schedule(const Problem& problem, TileShape shape, Shared shared, int band_rows) {
  constexpr int kImagePatchShift = 4;
  constexpr int kMatrixPatchShift = 30;
  const bool image = problem.taps_per_side > 1;
  Schedule schedule{.grid = problem.grid,
                    .outputs = problem.outputs,
                    .taps_per_side = problem.taps_per_side,
                    .phases_per_side = problem.phases_per_side,
                    .stride = problem.stride,
                    .margin = image && problem.stride == 1 ? 1 : 0,
                    .steps_per_tap = static_cast<int>(
                        ceil_div(problem.x.cols * size_of(problem.x.type), shape.step_bytes)),
                    .shared = shared,
                    .product_rows = static_cast<int>(problem.x.rows) * problem.phases_per_side *
                                    problem.phases_per_side,
                    .patch = image ? Grid{1 << kImagePatchShift, shape.rows >> kImagePatchShift}
                                   : Grid{shape.rows, 1},
                    .patch_shift = image ? kImagePatchShift : kMatrixPatchShift,
                    .tile_outputs = problem.gated ? shape.cols / 2 : shape.cols};
  schedule.patches_across =
      ceil_div(round_up(problem.grid.width, problem.row_multiple), schedule.patch.width);
  const int down = schedule.patches_across * ceil_div(problem.grid.height, schedule.patch.height);
  const int across = ceil_div(problem.outputs, schedule.tile_outputs);
  schedule.units_down = ceil_div(down, shared == Shared::kWeights ? 2 : 1);
  schedule.units_across = ceil_div(across, shared == Shared::kInputs ? 2 : 1);
  const int bands = ceil_div(int64_t{down} * shape.rows, band_rows);
  schedule.band = ceil_div(schedule.units_down, bands);
  return schedule;
}

}  // namespace linocut::cuda::gemm
