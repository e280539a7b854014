#pragma once

#include "core/json.h"
#include "tokenizer/definition.h"

namespace linocut {

// vocab.json and merges.txt hold no pattern: the class Qwen2Tokenizer implies this one.
constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

// A tokenizer.json that stands for the definition.
std::string to_tokenizer_json(const TokenizerDefinition& definition);

// Each fills in the added tokens, and the split pattern and normalization where the file sets them,
// and refuses any setting that linocut does not implement. The vocabulary must be read first.

// tokenizer.json, less its vocabulary and merges.
void apply_tokenizer_json(const Json& root, const fs::path& path, TokenizerDefinition& definition);

// tokenizer_config.json.
void apply_tokenizer_config(const Json& root, const fs::path& path,
                            TokenizerDefinition& definition);

}  // namespace linocut
