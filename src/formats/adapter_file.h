#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/file.h"
#include "formats/stored.h"

// What an adapter's file says, whichever trainer wrote it and whichever model it is for.
namespace linocut {

// A matrix is whole, or the product of its left and right factors.
enum class Role : uint8_t {
  kUp,  // LoRA
  kDown,
  kEmbeddingA,  // the same for an embedding table, each transposed
  kEmbeddingB,
  kOuter,  // LoKr: the Kronecker product of two matrices
  kOuterLeft,
  kOuterRight,
  kInner,
  kInnerLeft,
  kInnerRight,
  kFirstLeft,  // LoHa: the elementwise product of two matrices
  kFirstRight,
  kSecondLeft,
  kSecondRight,
  kDifference,
  kReplacement,
  kScaledDifference,  // LoRA's bias
  kMagnitude,         // DoRA: the length of each row or column of the changed weight
  kAlpha,
};

constexpr int kMaxLoraRank = 1024;

// How one weight or bias changes. Its tensors are float matrices whose shapes agree.
struct Change {
  std::string origin;
  std::string key;  // the layer, as the file names it
  bool is_bias = false;
  std::map<Role, StoredTensor> tensors;
  Shape shape;      // as a matrix
  int rank = 0;     // 0 if nothing is factored
  float scale = 1;  // of its products: alpha over rank

  bool has(Role role) const { return tensors.contains(role); }
  const StoredTensor& operator[](Role role) const { return tensors.at(role); }
  // Of the term that is added, so a DoRA is a "LoRA" with a magnitude.
  std::string kind() const;
  bool is_plain_lora() const { return has(Role::kUp) && tensors.size() == 2; }
};

// Further dimensions join the columns, and a vector is a column.
Shape as_matrix(const Shape& shape);

// kohya writes dots as underscores, so names are compared that way.
std::string flattened(std::string name);

// Where PEFT keeps the settings of this file. Empty if PEFT does not name a file so.
fs::path peft_config_of(const fs::path& adapter);

// Accounts for every tensor, or fails by its key. Of values, it reads only alphas.
std::vector<Change> read_changes(const TensorSet& set);

}  // namespace linocut
