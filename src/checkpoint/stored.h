#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/recipe.h"

namespace linocut {

using Shape = std::vector<int64_t>;
using Metadata = std::map<std::string, std::string>;

// A tensor as some container holds it. Nothing is read until it is asked for.
struct StoredTensor {
  std::string origin;         // the file, for messages
  std::string type_name;      // as safetensors spells it
  std::optional<DType> type;  // empty if linocut does not compute with it
  Shape shape;
  // Reads whole rows, from an offset in bytes. Safe for many threads. Where the tensor has a
  // checksum, each pass over it must read each row once.
  std::function<void(int64_t, std::span<std::byte>)> read;
  // The same without the checksum, if there is one.
  std::function<void(int64_t, std::span<std::byte>)> unchecked_read;

  StoredTensor for_random_access() const;
  int64_t elements() const;
  // Reads elements from `first` on. Codes come out unscaled.
  void read_floats(int64_t first, std::span<float> to) const;
};

// All the tensors of one component.
struct TensorSet {
  std::string origin;
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;
  std::string header_checksum;  // of a single file
  // From a receipt.
  std::map<std::string, LayerRecipe> layers;
  std::optional<int> quantized_layers;
};

int64_t element_count(const Shape& shape);

// A file holds an FP4 matrix as bytes.
DType container_type(DType type);
Shape container_shape(DType type, const Shape& shape);

}  // namespace linocut
