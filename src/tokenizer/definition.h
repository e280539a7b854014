#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace linocut {

// What a tokenizer's files say, whichever form they take.
struct TokenizerDefinition {
  std::unordered_map<std::string, int32_t> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // the most urgent first
  std::map<int32_t, std::string> added_tokens;
  std::string pattern;
  bool nfc = true;
  // The files that errors name.
  std::string vocabulary_file;
  std::string merges_file;
};

// From "left right".
void add_merge(std::string_view line, TokenizerDefinition& definition);

TokenizerDefinition read_tokenizer_definition(const std::filesystem::path& path);

}  // namespace linocut
