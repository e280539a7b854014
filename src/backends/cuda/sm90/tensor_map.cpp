#include "backends/cuda/sm90/tensor_map.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace linocut::cuda {
namespace {

// Asked of the runtime, so that the module loads on a machine without the driver.
auto find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault),
        "find the driver's tensor map encoder");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap make_tensor_map(const Tensor& tensor, std::array<int64_t, 3> extents,
                            std::array<int64_t, 2> stride_bytes, std::array<int, 2> box,
                            int row_bytes, unsigned step) {
  static const auto encode = find_encoder();
  const int element_bytes = size_of(tensor.type);
  cuuint64_t sizes[3];
  cuuint64_t strides[2];
  cuuint32_t box_sizes[3] = {static_cast<cuuint32_t>(row_bytes / element_bytes)};
  const cuuint32_t steps[3] = {1, step, step};
  std::copy(extents.begin(), extents.end(), sizes);
  std::copy(stride_bytes.begin(), stride_bytes.end(), strides);
  std::ranges::transform(box, box_sizes + 1, [&](int count) { return count * step; });

  // The copy engine rounds FP32 to TF32, which the tensor cores would truncate.
  const CUtensorMapDataType type = element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                        : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  CUtensorMap map;
  const CUresult status = encode(
      &map, type, 3, tensor.data, sizes, strides, box_sizes, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::logic_error("the driver refused a tensor map with code " + std::to_string(status));
  }
  return map;
}

}  // namespace linocut::cuda
