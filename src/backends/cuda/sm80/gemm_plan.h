#pragma once

#include <span>

#include "backends/cuda/device.h"
#include "backends/cuda/gemm/schedule.h"

namespace linocut::cuda::gemm {

struct Plan {
  Schedule schedule;
  TileShape shape;
  int input_width;  // in pixels
  int input_bytes;  // of one
  int64_t tap_bytes;
};

// Chooses the shape that should finish first. The choice never changes the result.
Plan make_plan(const Device& device, const Problem& problem, std::span<const TileShape> shapes);

}  // namespace linocut::cuda::gemm
