#include "tokenizer/settings.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"

namespace linocut {
namespace {

// Qwen3.5's tokenizer.json counts marks as letters, but under that class transformers does not.
constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// A place in a JSON file that knows its name. Whatever is missing reads as null.
struct Setting {
  const Json& value;
  std::string file;
  std::string name;

  Setting operator[](const std::string& key) const {
    return {value.contains(key) ? value[key] : kMissing, file,
            name.empty() ? key : name + "." + key};
  }

  Setting operator[](size_t index) const {
    return {value.is_array() && index < value.size() ? value[index] : kMissing, file,
            fmt::format("{}[{}]", name, index)};
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("{}: {} is {:.100}, and linocut needs {}. Use the tokenizer that came with the model.",
         file, name, value.dump(), expected);
  }

  void require(std::initializer_list<Json> allowed) const {
    if (std::ranges::find(allowed, value) == allowed.end()) refuse(allowed.begin()->dump());
  }

  void require_off(std::initializer_list<const char*> flags) const {
    for (const char* flag : flags) (*this)[flag].require({false, nullptr});
  }

  std::string text() const {
    if (!value.is_string() || value.get<std::string>().empty())
      refuse("a string that is not empty");
    return value;
  }

  static inline const Json kMissing;
};

bool is_added(const std::string& content, const TokenizerDefinition& definition) {
  return std::ranges::any_of(definition.added_tokens,
                             [&](const auto& token) { return token.second == content; });
}

// transformers ignores the stated id and gives the next free one, so the two must agree.
void add_token(const Setting& token, const Json& id, TokenizerDefinition& definition) {
  token.require_off({"lstrip", "rstrip", "single_word", "normalized"});
  const std::string content = token["content"].text();
  auto& vocabulary = definition.vocabulary;
  const int32_t expected = vocabulary.try_emplace(content, vocabulary.size()).first->second;
  Setting{id, token.file, "the id of " + content}.require({expected});
  definition.added_tokens[expected] = content;
}

std::string read_pattern(const Setting& pre_tokenizer) {
  pre_tokenizer["type"].require({"Sequence"});
  const Setting steps = pre_tokenizer["pretokenizers"];
  steps[0]["type"].require({"Split"});
  steps[0]["behavior"].require({"Isolated"});
  steps[0].require_off({"invert"});
  steps[1]["type"].require({"ByteLevel"});
  steps[1]["add_prefix_space"].require({false});
  steps[1]["use_regex"].require({false});
  steps[2].require({nullptr});
  return steps[0]["pattern"]["Regex"].text();
}

void require_no_extra_tokens(const Setting& post_processor) {
  post_processor["type"].require({"ByteLevel", "TemplateProcessing", nullptr});
  post_processor["single"][0]["SpecialToken"].require({nullptr});
  post_processor["single"][1].require({nullptr});
}

// transformers would make up ids for special tokens that are not among the added tokens.
void require_added(const Setting& token, const TokenizerDefinition& definition) {
  if (token.value.is_null()) return;
  if (!is_added((token.value.is_object() ? token["content"] : token).text(), definition)) {
    token.refuse("one of the added tokens");
  }
}

}  // namespace

std::string to_tokenizer_json(const TokenizerDefinition& definition) {
  Json added = Json::array();
  for (const auto& [id, content] : definition.added_tokens) {
    Json& token = added.emplace_back(Json{{"id", id}, {"content", content}, {"special", true}});
    for (const char* flag : {"single_word", "lstrip", "rstrip", "normalized"}) token[flag] = false;
  }
  const Json split{{"type", "Split"},
                   {"pattern", {{"Regex", definition.pattern}}},
                   {"behavior", "Isolated"},
                   {"invert", false}};
  const Json bytes{{"type", "ByteLevel"},
                   {"add_prefix_space", false},
                   {"trim_offsets", false},
                   {"use_regex", false}};
  return to_text(
      Json{{"added_tokens", added},
           {"normalizer", definition.nfc ? Json{{"type", "NFC"}} : Json()},
           {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}}},
           {"decoder", bytes},
           {"model",
            {{"type", "BPE"}, {"vocab", definition.vocabulary}, {"merges", definition.merges}}}});
}

void apply_tokenizer_json(const Json& root, const fs::path& path, TokenizerDefinition& definition) {
  const Setting file{root, path};
  const Setting model = file["model"];
  model["type"].require({"BPE"});
  model["dropout"].require({nullptr, 0});
  model["continuing_subword_prefix"].require({"", nullptr});
  model["end_of_word_suffix"].require({"", nullptr});
  model.require_off({"byte_fallback", "ignore_merges"});
  if (!model["vocab"].value.is_object()) model["vocab"].refuse("an object");
  if (!model["merges"].value.is_array()) model["merges"].refuse("a list");

  definition.nfc = !file["normalizer"].value.is_null();
  if (definition.nfc) file["normalizer"]["type"].require({"NFC"});
  definition.pattern = read_pattern(file["pre_tokenizer"]);
  require_no_extra_tokens(file["post_processor"]);

  const Setting tokens = file["added_tokens"];
  for (size_t i = 0; i < tokens.value.size(); ++i) {
    add_token(tokens[i], tokens[i]["id"].value, definition);
  }
}

void apply_tokenizer_config(const Json& root, const fs::path& path,
                            TokenizerDefinition& definition) {
  const Setting file{root, path};
  file.require_off({"add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"});
  const Setting kind = file["tokenizer_class"];
  const bool qwen2 = kind.value == "Qwen2Tokenizer" || kind.value == "Qwen2TokenizerFast";
  if (definition.pattern.empty() && !qwen2) kind.refuse(R"("Qwen2Tokenizer")");
  if (qwen2 && (definition.pattern.empty() || definition.pattern == kQwen35Pattern)) {
    definition.pattern = kQwenPattern;
  }

  const Setting tokens = file["added_tokens_decoder"];
  std::multimap<int32_t, std::string> keys_by_id;
  for (const auto& item : tokens.value.items()) {
    const std::string& key = item.key();
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    keys_by_id.emplace(id, key);
  }
  for (const auto& [id, key] : keys_by_id) add_token(tokens[key], id, definition);

  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    require_added(file[fmt::format("{}_token", role)], definition);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : file[key].value) require_added({token, path, key}, definition);
  }
}

}  // namespace linocut
