#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/file.h"

namespace linocut {

// What the two files beside a quantized variant's transformer/ folder promise.
struct ForeignReceipt {
  static constexpr const char* kName = "QUANTIZATION_RECEIPT.json";
  static constexpr const char* kCompletionName = "COMPLETE.json";
  // In the base model's folder.
  static constexpr const char* kBaseName = "model_receipt.json";

  fs::path path;
  int64_t quantized_layers = 0;
  std::string source_revision;                // of the base model
  std::map<std::string, std::string> sha256;  // by file name
};

// Refuses a variant that is unfinished, or has an adapter merged into it.
ForeignReceipt read_foreign_receipt(const fs::path& folder);

// The commit that a local model is, by its own receipt or its place in a hub cache, or "".
std::string revision_of_folder(const fs::path& model);

}  // namespace linocut
