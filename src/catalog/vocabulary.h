#pragma once

#include <map>
#include <string>

#include "catalog/model_files.h"
#include "tokenizer/tokenizer.h"

// A model's tokenizer, whether it lies in files of its own or in a GGUF's metadata.
namespace linocut {

// Refuses one that does not suit an encoder which knows so many tokens.
Tokenizer open_tokenizer(const ModelFiles& files, int vocabulary);

// What a tokenizer/ folder must hold to stand for it, by file name.
std::map<std::string, std::string> tokenizer_texts(const ModelFiles& files);

}  // namespace linocut
