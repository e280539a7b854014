#include "tokenizer/definition.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/json.h"
#include "tokenizer/settings.h"
#include "tokenizer/unicode.h"

namespace linocut {
namespace {

using Event = Json::parse_event_t;

constexpr int kMaxDepth = 16;

[[noreturn]] void fail_as_damaged(std::string_view file, std::string_view cause) {
  fail("{}: {}. Download the file again.", file, cause);
}

// Parses while `keep` takes the large tables out: a JSON tree of them is slow to build.
template <typename Keep>
Json parse_filtered(const std::string& file, Keep keep) {
  try {
    return Json::parse(read_file(file), [&](int depth, Event event, Json& value) {
      if (depth > kMaxDepth) fail_as_damaged(file, "is nested too deeply");
      return keep(depth, event, value);
    });
  } catch (const Json::exception& error) {
    fail_as_damaged(file, fmt::format("is not valid JSON ({:.200})", error.what()));
  }
}

std::string take_string(Json& value) { return std::move(value.get_ref<std::string&>()); }

// Takes the events from inside a vocabulary. `token` carries a key over to its value.
bool take_token(Event event, Json& value, std::string& token, TokenizerDefinition& definition) {
  if (event == Event::key) {
    token = take_string(value);
    return false;
  }
  if (!value.is_number_unsigned() || value.get<uint64_t>() >= INT32_MAX) {
    fail_as_damaged(definition.vocabulary_file,
                    fmt::format("token '{:.100}' has no valid id", token));
  }
  definition.vocabulary[token] = value;
  return true;
}

[[noreturn]] void fail_on_merge(const TokenizerDefinition& definition) {
  fail_as_damaged(definition.merges_file,
                  fmt::format("merge {} is not a pair of tokens", definition.merges.size() + 1));
}

// Takes the events from inside a list of merges, each "left right" or ["left", "right"].
bool take_merge(Event event, Json& value, TokenizerDefinition& definition) {
  if (event == Event::array_start) return true;
  if (value.is_string()) {
    add_merge(take_string(value), definition);
  } else if (value.is_array() && value.size() == 2 && value[0].is_string() &&
             value[1].is_string()) {
    definition.merges.emplace_back(take_string(value[0]), take_string(value[1]));
  } else {
    fail_on_merge(definition);
  }
  return false;
}

TokenizerDefinition read_tokenizer_json(const fs::path& path) {
  TokenizerDefinition definition{.vocabulary_file = path, .merges_file = path};
  std::array<std::string, 3> keys;  // the latest at each depth
  std::string token;
  bool in_vocabulary = false;
  const Json root = parse_filtered(path, [&](int depth, Event event, Json& value) {
    if (depth < 3 && event == Event::key) keys[depth] = value;
    if (keys[1] != "model") return true;
    // Other kinds of model keep a list here, and are refused by name afterwards.
    if (depth == 2) in_vocabulary = keys[2] == "vocab" && event == Event::object_start;
    if (depth != 3) return true;
    if (in_vocabulary) return take_token(event, value, token, definition);
    return keys[2] != "merges" || take_merge(event, value, definition);
  });
  apply_tokenizer_json(root, path, definition);
  return definition;
}

void read_vocab_json(TokenizerDefinition& definition) {
  std::string token;
  parse_filtered(definition.vocabulary_file, [&](int depth, Event event, Json& value) {
    if (depth > 0) return take_token(event, value, token, definition);
    if (event == Event::object_start || event == Event::object_end) return true;
    fail_as_damaged(definition.vocabulary_file, "is not a JSON object");
  });
  if (definition.vocabulary.empty()) fail_as_damaged(definition.vocabulary_file, "has no tokens");
}

bool ends_with_last_token(const TokenizerDefinition& definition) {
  if (definition.merges.empty()) return false;
  const auto& [left, right] = definition.merges.back();
  const auto made = definition.vocabulary.find(left + right);
  return made != definition.vocabulary.end() &&
         std::ranges::none_of(definition.vocabulary, [&](const auto& token) {
           return token.second > made->second && !definition.added_tokens.contains(token.second);
         });
}

void read_merges_txt(TokenizerDefinition& definition) {
  const std::string text = read_file(definition.merges_file);
  if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
    fail_as_damaged(definition.merges_file, fmt::format("is not valid UTF-8 at byte {}", valid));
  }
  for (size_t start = text.starts_with("\xef\xbb\xbf") ? 3 : 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    std::string_view line(&text[start], end - start);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !line.starts_with("#version")) add_merge(line, definition);
    start = end + 1;
  }
  // Unlike JSON, a file of lines still parses when it is cut short. Qwen3.5 has tokens that no
  // merge makes, but its last merge still makes its last token.
  const int64_t needed =
      std::ssize(definition.vocabulary) - 256 - std::ssize(definition.added_tokens);
  if (std::ssize(definition.merges) < needed && !ends_with_last_token(definition)) {
    fail_as_damaged(definition.merges_file,
                    fmt::format("has {} merges, and the vocabulary needs {}",
                                definition.merges.size(), needed));
  }
}

}  // namespace

void add_merge(std::string_view line, TokenizerDefinition& definition) {
  if (std::ranges::count(line, ' ') != 1) fail_on_merge(definition);
  const size_t space = line.find(' ');
  definition.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
}

TokenizerDefinition read_tokenizer_definition(const fs::path& path) {
  // A path that cannot be examined is reported when it is opened.
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return read_tokenizer_json(path);
  const fs::path config = path / "tokenizer_config.json";
  if (fs::exists(path / "tokenizer.json", ignored)) {
    TokenizerDefinition definition = read_tokenizer_json(path / "tokenizer.json");
    if (fs::exists(config, ignored))
      apply_tokenizer_config(read_json_object(config), config, definition);
    return definition;
  }
  if (!fs::exists(path / "vocab.json", ignored)) {
    fail("{}: has neither tokenizer.json nor vocab.json. Name the model's tokenizer folder.",
         path.string());
  }
  TokenizerDefinition definition{.vocabulary_file = path / "vocab.json",
                                 .merges_file = path / "merges.txt"};
  read_vocab_json(definition);
  apply_tokenizer_config(read_json_object(config), config, definition);
  read_merges_txt(definition);
  return definition;
}

}  // namespace linocut
