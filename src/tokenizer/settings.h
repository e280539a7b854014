#pragma once

#include "core/json.h"
#include "tokenizer/definition.h"

namespace linocut {

// Each fills in the added tokens, and the split pattern and normalization where the file sets them,
// and refuses any setting that linocut does not implement. The vocabulary must be read first.

// tokenizer.json, less its vocabulary and merges.
void apply_tokenizer_json(const Json& root, const fs::path& path, TokenizerDefinition& definition);

// tokenizer_config.json.
void apply_tokenizer_config(const Json& root, const fs::path& path,
                            TokenizerDefinition& definition);

}  // namespace linocut
