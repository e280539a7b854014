#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace linocut {

using Shape = std::vector<int64_t>;

// A tensor as some container holds it. Nothing is read until it is asked for.
struct StoredTensor {
  std::string origin;         // the file, for messages
  std::string type_name;      // as safetensors spells it
  std::optional<DType> type;  // empty if linocut does not compute with it
  Shape shape;
  // Reads bytes from an offset into the tensor. Safe for many threads.
  std::function<void(int64_t, std::span<std::byte>)> read;

  int64_t elements() const;
  // Reads elements from `first` on. FP8 codes come out unscaled.
  void read_floats(int64_t first, std::span<float> to) const;
};

// All the tensors of one component.
struct TensorSet {
  std::string origin;
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

int64_t element_count(const Shape& shape);

}  // namespace linocut
