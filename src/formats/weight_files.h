#pragma once

#include "core/file.h"
#include "formats/stored.h"

namespace linocut {

constexpr const char* kReceiptName = "linocut.json";
// In each weight file's metadata, to mark it as one that needs its receipt.
constexpr const char* kVersionKey = "linocut_format_version";
[[noreturn]] void fail_without_receipt(const fs::path& part);

// A safetensors file, a torch.save archive, a GGUF file, or a `.index.json` of shards, in any
// dialect. Only headers and small tensors are read. Tensors that are no weights are left out.
TensorSet read_weights(const fs::path& path);
// Shards that have no index.
TensorSet read_weights(const std::vector<fs::path>& shards);

// The names of the files that an index lists. They lie beside it.
std::vector<std::string> shard_names(const fs::path& index);

// A name that stays in the folder that it is joined to.
bool is_plain_file_name(std::string_view name);

}  // namespace linocut
