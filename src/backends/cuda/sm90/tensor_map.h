#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "core/tensor.h"

namespace linocut::cuda {

// Every tile in shared memory has rows of this many bytes, swizzled as the tensor cores want them.
constexpr int kTileRowBytes = 128;

// Describes a tensor to the copy engine as three axes, innermost first. A copy fetches
// kTileRowBytes of the first axis and `box` of the others, and reads zeros outside the extents.
CUtensorMap make_tensor_map(const Tensor& tensor, std::array<int64_t, 3> extents,
                            std::array<int64_t, 2> stride_bytes, std::array<int, 2> box);

}  // namespace linocut::cuda
