#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "backends/cuda/device.h"
#include "core/tensor.h"

namespace linocut::cuda {

// Describes a tensor to the copy engine as three axes, innermost first. A copy fetches
// `row_bytes` of the first axis and `box` of the others, `step` apart, and reads zeros outside the
// extents.
CUtensorMap make_tensor_map(const Tensor& tensor, std::array<int64_t, 3> extents,
                            std::array<int64_t, 2> stride_bytes, std::array<int, 2> box,
                            int row_bytes = kTileRowBytes, unsigned step = 1);

}  // namespace linocut::cuda
