#pragma once

#include "checkpoint/binding.h"
#include "core/file.h"
#include "linocut/observer.h"

// linocut's own checkpoints. docs/checkpoint.md describes them.
namespace linocut {

constexpr int kFormatVersion = 1;
constexpr const char* kManifestName = "linocut.json";
// Not diffusers' name, because diffusers would load the codes and drop their scales.
constexpr const char* kWeightsName = "linocut.safetensors";

struct Manifest {
  int format_version = kFormatVersion;
  std::string scheme;
  std::string variant;  // empty if it could not be told
};

Manifest read_manifest(const fs::path& path);
std::string to_json(const Manifest& manifest);

// Refuses weights that a later format wrote. Files of other writers pass.
void check_format_version(const TensorSet& set);

// Writes one component, with its quantizable weights in the type that binding gave them.
void write_weights(std::span<const Binding> bindings, File file, std::string_view stage,
                   Observer& observer);

}  // namespace linocut
