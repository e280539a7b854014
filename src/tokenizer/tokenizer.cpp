#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "tokenizer/bpe.h"
#include "tokenizer/definition.h"
#include "tokenizer/splitter.h"
#include "tokenizer/unicode.h"

namespace linocut {

struct Tokenizer::State {
  struct AddedToken {
    std::string text;
    int32_t id;
  };

  explicit State(const TokenizerDefinition& definition)
      : splitter(definition.pattern, definition.vocabulary_file),
        bpe(definition),
        nfc(definition.nfc) {
    for (const auto& [token, id] : definition.vocabulary) size = std::max(size, id + 1);
    for (const auto& [id, text] : definition.added_tokens) {
      added_by_first_byte[static_cast<uint8_t>(text[0])].push_back({text, id});
    }
  }

  const AddedToken* longest_added_prefix(std::string_view text) const {
    const AddedToken* longest = nullptr;
    for (const AddedToken& token : added_by_first_byte[static_cast<uint8_t>(text[0])]) {
      if (!text.starts_with(token.text)) continue;
      if (!longest || token.text.size() > longest->text.size()) longest = &token;
    }
    return longest;
  }

  void encode_plain(std::string_view text, std::vector<int32_t>& ids) const {
    const std::string normalized = nfc ? to_nfc(text) : std::string(text);
    for (const std::string_view word : splitter.split(normalized)) bpe.encode(word, ids);
  }

  Splitter splitter;
  Bpe bpe;
  bool nfc;
  int32_t size = 0;
  std::array<std::vector<AddedToken>, 256> added_by_first_byte;
};

Tokenizer::Tokenizer(const std::filesystem::path& path)
    : Tokenizer(read_tokenizer_definition(path)) {}
Tokenizer::Tokenizer(const TokenizerDefinition& definition)
    : state_(std::make_unique<State>(definition)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
    fail("The prompt is not valid UTF-8 at byte {}. Convert it to UTF-8.", valid);
  }
  std::vector<int32_t> ids;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    if (const auto* token = state_->longest_added_prefix(text.substr(at))) {
      state_->encode_plain(text.substr(done, at - done), ids);
      ids.push_back(token->id);
      done = at += token->text.size();
    } else {
      ++at;
    }
  }
  state_->encode_plain(text.substr(done), ids);
  return ids;
}

int32_t Tokenizer::vocabulary_size() const { return state_->size; }

}  // namespace linocut
