#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "tokenizer/definition.h"

namespace linocut {

// Byte-level BPE, as Qwen's tokenizers do it.
class Tokenizer {
 public:
  // A tokenizer.json, or a folder with that or with vocab.json, merges.txt and
  // tokenizer_config.json.
  explicit Tokenizer(const std::filesystem::path& path);
  explicit Tokenizer(const TokenizerDefinition& definition);
  Tokenizer(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Adds no tokens of its own. Added tokens in the text, such as <|im_start|>, become their ids.
  std::vector<int32_t> encode(std::string_view text) const;
  // One more than the largest id.
  int32_t vocabulary_size() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace linocut
