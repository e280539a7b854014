#pragma once

#include "core/file.h"
#include "formats/stored.h"

// Each dialect joins a quantized weight's tensors into one that has an Encoding, under the weight's
// own name, and takes out those that it has used. It leaves a set that is not its own untouched.
namespace linocut {

constexpr const char* kW8a8Description = "quantization_config.json";
constexpr const char* kComfyHeader = "_quantization_metadata";
constexpr const char* kComfyMarker = ".comfy_quant";

// The layers that have a tensor with this suffix.
inline std::vector<std::string> layers_with(const TensorSet& set, std::string_view suffix) {
  std::vector<std::string> layers;
  for (const auto& [name, tensor] : set.tensors) {
    if (name.ends_with(suffix)) layers.push_back(name.substr(0, name.size() - suffix.size()));
  }
  return layers;
}

inline bool is_bare_fp8(const StoredTensor& tensor) {
  return !tensor.encoding && (tensor.type == DType::kFp8 || tensor.type == DType::kE5m2);
}

inline void mark_weight_only(TensorSet& set) {
  for (auto& [name, tensor] : set.tensors) {
    if (tensor.encoding) tensor.encoding->weight_only = true;
  }
}

// `folder` holds the file, and any description of it.
void read_w8a8(TensorSet& set, const fs::path& folder);
void read_modelopt(TensorSet& set, const fs::path& folder);
void read_finegrained(TensorSet& set);
bool declares_comfy(const TensorSet& set);
// Also FP8 weights that nothing describes. The set must be one component.
void read_comfy(TensorSet& set);
// torchao's safetensors form. Its pickles are read with their container.
void read_flattened_torchao(TensorSet& set);

}  // namespace linocut
