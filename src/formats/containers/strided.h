#pragma once

#include "formats/containers/tensor_file.h"
#include "formats/stored.h"

namespace linocut {

// A tensor whose elements lie at regular steps in a file.
struct StridedView {
  std::shared_ptr<const TensorFile> file;
  int64_t start = 0;  // in bytes
  int element_bytes = 1;
  Shape shape;
  Shape strides;  // in elements

  bool is_contiguous() const;
  // Reads as if the tensor were contiguous.
  void operator()(int64_t offset, std::span<std::byte> to) const;
};

}  // namespace linocut
