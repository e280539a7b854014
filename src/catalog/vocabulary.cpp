#include "catalog/vocabulary.h"

#include <utility>
#include <vector>

#include "core/fail.h"
#include "formats/containers/gguf.h"
#include "tokenizer/settings.h"

namespace linocut {
namespace {

bool is_gguf(const fs::path& path) { return path.extension() == ".gguf"; }

TokenizerDefinition read_gguf_definition(const fs::path& path) {
  GgufTokenizer held = read_gguf_tokenizer(path);
  if (held.tokens.empty() || held.model != "gpt2" || !held.pre.starts_with("qwen")) {
    fail("{}: holds no tokenizer of Qwen's kind. Give the model's own with --tokenizer.",
         path.string());
  }
  TokenizerDefinition definition{
      .pattern = std::string(kQwenPattern), .vocabulary_file = path, .merges_file = path};
  definition.vocabulary.reserve(held.tokens.size());
  for (int32_t id = 0; id < std::ssize(held.tokens); ++id) {
    const int32_t type = held.token_types[id];
    if (type == GgufTokenizer::kUnused || held.tokens[id].empty()) continue;
    if (type == GgufTokenizer::kControl || type == GgufTokenizer::kUserDefined)
      definition.added_tokens[id] = held.tokens[id];
    definition.vocabulary.emplace(std::move(held.tokens[id]), id);
  }
  for (const std::string& merge : held.merges) add_merge(merge, definition);
  return definition;
}

}  // namespace

Tokenizer open_tokenizer(const ModelFiles& files, int vocabulary) {
  const fs::path path = files.tokenizer_path();
  Tokenizer tokenizer(is_gguf(path) ? read_gguf_definition(path) : read_tokenizer_definition(path));
  // A published vocabulary fills its encoder's table, but for padding. A miniature's need not.
  constexpr int kLeastPublished = 1 << 16;
  constexpr int kMostPadding = 1024;
  const int size = tokenizer.vocabulary_size();
  if (size > vocabulary || (size > kLeastPublished && size < vocabulary - kMostPadding)) {
    fail("{}: has {} tokens, and the text encoder knows {}. Use the encoder's own tokenizer.",
         path.string(), size, vocabulary);
  }
  for (const char* token : {"<|im_start|>", "<|im_end|>"}) {
    if (tokenizer.encode(token).size() == 1) continue;
    fail("{}: lacks the token {}, which every prompt needs. Use the encoder's own tokenizer.",
         path.string(), token);
  }
  return tokenizer;
}

std::map<std::string, std::string> tokenizer_texts(const ModelFiles& files) {
  const std::vector<fs::path> paths = files.tokenizer_files();
  // A lone file may have any name.
  if (paths.size() == 1) {
    return {{"tokenizer.json", is_gguf(paths[0]) ? to_tokenizer_json(read_gguf_definition(paths[0]))
                                                 : read_file(paths[0])}};
  }
  std::map<std::string, std::string> texts;
  for (const fs::path& path : paths) texts[path.filename()] = read_file(path);
  return texts;
}

}  // namespace linocut
