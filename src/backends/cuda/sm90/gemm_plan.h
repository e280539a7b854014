#pragma once

#include <span>

#include "backends/cuda/device.h"
#include "backends/cuda/gemm/schedule.h"
#include "backends/cuda/sm90/tensor_map.h"

namespace linocut::cuda::gemm {

struct Plan {
  CUtensorMap inputs;   // [channel, x, y]
  CUtensorMap weights;  // [channel, tap, row]
  Schedule schedule;
  TileShape shape;
  int blocks;
};

// Chooses the shape that should finish first. The choice never changes the result, since every
// shape adds each sum's terms in the same order.
Plan make_plan(const Device& device, const Problem& problem, std::span<const TileShape> shapes);

}  // namespace linocut::cuda::gemm
