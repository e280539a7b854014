#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "linocut/observer.h"
#include "linocut/quantization.h"

namespace linocut {

struct ModelSource {
  // A folder in diffusers' layout, a transformer's file or folder, an all-in-one checkpoint, a
  // variant's name, "demo", or a hub id: org/name[/path][@revision]. A file in a ComfyUI takes the
  // other components from there.
  std::string model;
  // From "transformer", "text_encoder", "vae" or "tokenizer" to a file, folder or hub id.
  std::map<std::string, std::string> replacements;
  // Chooses the default steps and guidance. Empty to detect it.
  std::string variant;
  // `model` names a variant instead, whose full architecture gets seeded random weights.
  bool synthetic = false;
  // Decodes in FP32, which a card multiplies as TF32. Not every family offers it.
  bool vae_in_f32 = false;
  // From a path, or the name of one of the model's weight files, to its SHA-256 in lower case.
  std::map<std::string, std::string> sha256;
};

struct ComponentInfo {
  std::string name;
  std::string precision;  // "bf16", or the schemes of its large layers: "int8+fp8"
  int64_t parameters = 0;
  int quantized_layers = 0;
  std::map<std::string, int64_t> large_parameters;  // by scheme
  int eight_bit_attentions = 0;                     // blocks
  int64_t resident_bytes = 0;
  std::map<std::string, int> stored_types;  // how many tensors of each
  std::string dialect;                      // empty unless another program quantized it
  std::map<std::string, std::vector<std::string>> formats;  // the large layers in each
};

struct AdapterInfo {
  std::string kind;  // such as "LoRA" or "LoKr"
  int rank = 0;      // the largest, or 0 if no matrix is factored
  int layers = 0;
  std::vector<std::string> families;  // that it fits
};

// A model in a ComfyUI.
struct ListedModel {
  std::filesystem::path path;
  std::string family;  // empty if the file cannot be read
  std::string variant;
  std::map<std::string, std::filesystem::path> parts;  // the other components
  std::string problem;  // why it does not run offline by its name alone, or empty
};

struct ModelInfo {
  std::string name;  // its hub id, or the last name in its path
  std::string family;
  std::string variant;      // empty if it cannot be told
  std::string description;  // of what it can draw, if that is limited
  int format_version = 0;   // 0 unless linocut wrote the folder
  std::vector<ComponentInfo> components;
  int most_references = 0;
  std::vector<std::string> readers;  // only from inspect(): its parts for pictures
  int side = 0;                      // of the default image
  int64_t working_bytes = 0;         // beside the weights, at that size
  // Only from inspect(), for an adapter and for a ComfyUI's folder.
  std::optional<AdapterInfo> adapter;
  std::optional<std::vector<ListedModel>> listing;
};

// Checks configs, names and shapes, and reads no weights. A lone file gives one component, which
// has no family if it fits none. A ComfyUI's folder gives a listing.
ModelInfo inspect(const std::filesystem::path& path);

struct PipelineOptions;

// Writes a self-contained checkpoint, whole or not at all. `replace` allows it to take the place
// of an earlier checkpoint, and of nothing else. Only calibration uses the device.
ModelInfo quantize(const PipelineOptions& options, const std::filesystem::path& output,
                   bool replace, Observer& observer);

// The transformer alone, as one safetensors file for ComfyUI. `replace` allows it to take the place
// of a file. The device and its limit are for calibration, as in PipelineOptions.
ModelInfo export_to_comfy(const ModelSource& source, const Quantization& quantization,
                          const std::filesystem::path& output, bool replace, Observer& observer,
                          const std::string& device = "auto",
                          std::optional<int64_t> memory_limit = {});

}  // namespace linocut
