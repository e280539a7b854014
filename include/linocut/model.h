#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "linocut/observer.h"

namespace linocut {

// What to do to the transformer's large linear layers. kNone leaves each as its file has it.
enum class Scheme : uint8_t { kNone, kFp8 };

struct ModelSource {
  // A folder in diffusers' layout, or a hub id: org/name[/folder][@revision].
  std::string model;
  // From "transformer", "text_encoder", "vae" or "tokenizer" to a file, folder or hub id.
  std::map<std::string, std::string> replacements;
  // Chooses the default steps and guidance. Empty to detect it.
  std::string variant;
  // `model` names a variant instead, whose full architecture gets seeded random weights.
  bool synthetic = false;
};

struct ComponentInfo {
  std::string name;
  std::string precision;  // in memory: "bf16" or "fp8"
  int64_t parameters = 0;
  int quantized_layers = 0;
  int64_t resident_bytes = 0;
  std::map<std::string, int> stored_types;  // how many tensors of each
};

struct ModelInfo {
  std::string family;
  std::string variant;     // empty if it cannot be told
  int format_version = 0;  // 0 unless linocut wrote the folder
  std::vector<ComponentInfo> components;
  int side = 0;               // of the default image
  int64_t working_bytes = 0;  // beside the weights, at that size
};

// Checks configs, names and shapes, and reads no weights. A lone safetensors file gives one
// component, with no family.
ModelInfo inspect(const std::filesystem::path& path);

// Writes a self-contained checkpoint, whole or not at all. `replace` allows it to take the place
// of an earlier checkpoint, and of nothing else.
ModelInfo quantize(const ModelSource& source, Scheme scheme, const std::filesystem::path& output,
                   bool replace, Observer& observer);

}  // namespace linocut
