#pragma once

#include "formats/weight_files.h"

namespace linocut {

constexpr int kFormatVersion = 2;

// What a checkpoint holds, and where it came from. docs/quantization.md describes the format.
struct Receipt {
  struct FileRecord {
    int64_t bytes = 0;
    std::string sha256;
    // Of a weight file.
    std::string header_checksum;
    std::map<std::string, std::string> tensor_checksums;
  };

  struct ComponentRecord {
    int quantized_layers = 0;
    std::vector<std::pair<std::string, LayerRecipe>> layers;  // without smoothing vectors
  };

  int format_version = kFormatVersion;
  std::string scheme;
  std::string variant;  // empty if it could not be told
  std::string source_model;
  std::string source_revision;  // empty unless it came from the hub
  int64_t weight_bytes = 0;     // in memory
  std::map<std::string, ComponentRecord> components;
  std::map<std::string, FileRecord> files;
};

Receipt read_receipt(const std::filesystem::path& path);
std::string to_json(const Receipt& receipt);

}  // namespace linocut
