#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/tensor.h"

namespace linocut {

struct TorchType {
  std::string_view dtype;
  std::string_view storage;  // empty for types newer than typed storages
  std::string_view name;     // as safetensors spells it
  int bytes;
  std::optional<DType> type;
};

// By the pickled name of a dtype or of a storage class. Null for any other.
const TorchType* find_torch_type(std::string_view global);

// Every global that a state dict may name.
std::span<const std::string_view> torch_globals();

}  // namespace linocut
