#pragma once

#include "checkpoint/stored.h"
#include "core/file.h"

namespace linocut {

// A tensor whose elements lie at regular steps in a file.
struct StridedView {
  std::shared_ptr<const File> file;
  int64_t start = 0;  // in bytes
  int element_bytes = 1;
  Shape shape;
  Shape strides;  // in elements

  // Reads as if the tensor were contiguous.
  void operator()(int64_t offset, std::span<std::byte> to) const;
};

}  // namespace linocut
