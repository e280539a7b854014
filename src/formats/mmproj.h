#pragma once

#include <optional>
#include <span>

#include "formats/stored.h"

// llama.cpp keeps a language model's vision tower in a GGUF of its own.
namespace linocut {

// Among the names in the model's folder: one named after the model, or else after none.
std::optional<std::string> find_mmproj(const std::string& model_name,
                                       std::span<const std::string> names);

// Qwen3-VL's, as transformers has its tensors.
TensorSet from_mmproj(TensorSet file);

}  // namespace linocut
