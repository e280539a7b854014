#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/components.h"
#include "formats/recipe.h"

namespace linocut {

using Shape = std::vector<int64_t>;
using Metadata = std::map<std::string, std::string>;

struct StoredTensor;

// What another program's quantized matrix is, beside its codes. A dialect's reader fills it in.
//   weight = rotate(codes * scales) * smoothing
struct Encoding {
  std::shared_ptr<const StoredTensor> scales;  // of any float type: one, one for each row, or null
  std::vector<float> smoothing;                // optional: the input is multiplied by it
  int rotation = 1;                            // and is then rotated in groups of this width
  bool weight_only = false;                    // the input is not quantized
  std::string format;                          // if the file holds fewer bits than are read
};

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
  // With one, `shape` counts weights, and each row reads as packed_bytes(type, shape.back()).
  std::optional<Encoding> encoding;

  StoredTensor for_random_access() const;
  int64_t elements() const;
  int64_t row_elements() const;  // a vector is one row
  // Reads elements from `first` on, or whole rows of a type with blocks. Codes come out unscaled.
  void read_floats(int64_t first, std::span<float> to) const;
  std::vector<float> read_all() const;
};

// All the tensors of one component.
struct TensorSet {
  std::string origin;
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;
  std::string header_checksum;  // of a single file
  std::string dialect;          // empty for dense tensors in a plain file
  std::string base_model;  // the hub id of the model that the file says it came from, if it does
  // From a receipt.
  std::map<std::string, LayerRecipe> layers;
  std::optional<int> quantized_layers;

  // Removes the tensor, if it is there.
  std::optional<StoredTensor> take(const std::string& name);
  // The same, or an error.
  StoredTensor require(const std::string& name);
};

int64_t element_count(const Shape& shape);

[[noreturn]] void fail_as_misshapen(const StoredTensor& tensor, const std::string& name,
                                    const Shape& wanted);

StoredTensor in_memory(std::string origin, Shape shape, std::vector<float> values);

// Those of rows from `first` on. A lone scale serves every row.
void read_scales(const StoredTensor& scales, int64_t first, std::span<float> to);

// A file holds an FP4 matrix as bytes.
DType container_type(DType type);
Shape container_shape(DType type, const Shape& shape);

}  // namespace linocut
