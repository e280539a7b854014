#pragma once

#include "core/file.h"
#include "formats/stored.h"

namespace linocut {

// Versions 2 and 3. Checks the header against the file, and reads no tensor. Names stay as they
// are, and shapes are outermost first. Of the metadata, only texts are kept.
TensorSet read_gguf(const fs::path& path);

// Among the metadata of a file that holds a tokenizer.
constexpr const char* kGgufTokenizerKey = "tokenizer.ggml.model";

struct GgufTokenizer {
  enum TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  std::string model;                 // "gpt2" for byte-level BPE
  std::string pre;                   // how text is split first, such as "qwen2"
  std::vector<std::string> tokens;   // by id; none if the file has no tokenizer
  std::vector<int32_t> token_types;  // one for each token
  std::vector<std::string> merges;   // by rank; a space parts the two sides
};

// The lists that read_gguf() skips.
GgufTokenizer read_gguf_tokenizer(const fs::path& path);

}  // namespace linocut
