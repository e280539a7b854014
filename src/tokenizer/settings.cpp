#include "tokenizer/settings.h"

#include <algorithm>
#include <charconv>

#include "core/config.h"
#include "core/fail.h"

namespace linocut {
namespace {

// Qwen3.5's tokenizer.json counts marks as letters, but under that class transformers does not.
constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr const char* kRemedy = "Use the tokenizer that came with the model.";

void require_off(const Config& file, const std::string& place,
                 std::initializer_list<const char*> flags) {
  for (const char* flag : flags) file.require(place + flag, "false");
}

std::string read_text(const Config& file, const std::string& key) {
  if (file.text(key).empty()) file.refuse(key, "text that is not empty");
  return file.text(key);
}

bool is_added(const std::string& content, const TokenizerDefinition& definition) {
  return std::ranges::any_of(definition.added_tokens,
                             [&](const auto& token) { return token.second == content; });
}

// transformers ignores the stated id and gives the next free one, so the two must agree.
void add_token(const Config& file, const std::string& token, const Json& id,
               TokenizerDefinition& definition) {
  require_off(file, token + ".", {"lstrip", "rstrip", "single_word", "normalized"});
  const std::string content = read_text(file, token + ".content");
  auto& vocabulary = definition.vocabulary;
  const int32_t expected = vocabulary.try_emplace(content, vocabulary.size()).first->second;
  if (id != expected) file.refuse(token, fmt::format("{}, with the id {}", content, expected));
  definition.added_tokens[expected] = content;
}

std::string read_pattern(const Config& file) {
  const std::string steps = "pre_tokenizer.pretokenizers.";
  file.demand("pre_tokenizer.type", R"("Sequence")");
  file.demand(steps + "0.type", R"("Split")");
  file.demand(steps + "0.behavior", R"("Isolated")");
  file.require(steps + "0.invert", "false");
  file.demand(steps + "1.type", R"("ByteLevel")");
  file.demand(steps + "1.add_prefix_space", "false");
  file.demand(steps + "1.use_regex", "false");
  file.require(steps + "2", "null");
  return read_text(file, steps + "0.pattern.Regex");
}

// transformers would make up ids for special tokens that are not among the added tokens.
void require_added(const Config& file, const std::string& key,
                   const TokenizerDefinition& definition) {
  if (!file.has(key)) return;
  if (!is_added(read_text(file, file.at(key).is_object() ? key + ".content" : key), definition))
    file.refuse(key, "one of the added tokens");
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
  const Config file = Config::view(root, path, kRemedy);
  file.demand("model.type", R"("BPE")");
  file.require("model.dropout", "0");
  file.require("model.continuing_subword_prefix", R"("")");
  file.require("model.end_of_word_suffix", R"("")");
  require_off(file, "model.", {"byte_fallback", "ignore_merges"});
  if (!file.at("model.vocab").is_object()) file.refuse("model.vocab", "an object");
  file.count("model.merges");

  definition.nfc = file.has("normalizer");
  if (definition.nfc) file.demand("normalizer.type", R"("NFC")");
  definition.pattern = read_pattern(file);
  if (file.at("post_processor.type") != "TemplateProcessing")
    file.require("post_processor.type", R"("ByteLevel")");
  file.require("post_processor.single.0.SpecialToken", "null");
  file.require("post_processor.single.1", "null");
  for (size_t i = 0; i < file.at("added_tokens").size(); ++i) {
    const std::string token = fmt::format("added_tokens.{}", i);
    add_token(file, token, file.at(token + ".id"), definition);
  }
}

void apply_tokenizer_config(const Json& root, const fs::path& path,
                            TokenizerDefinition& definition) {
  const Config file = Config::view(root, path, kRemedy);
  require_off(file, "",
              {"add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"});
  const Json& kind = file.at("tokenizer_class");
  const bool qwen2 = kind == "Qwen2Tokenizer" || kind == "Qwen2TokenizerFast";
  if (definition.pattern.empty() && !qwen2) file.refuse("tokenizer_class", R"("Qwen2Tokenizer")");
  if (qwen2 && (definition.pattern.empty() || definition.pattern == kQwen35Pattern)) {
    definition.pattern = kQwenPattern;
  }

  std::multimap<int32_t, std::string> keys_by_id;
  for (const auto& item : file.at("added_tokens_decoder").items()) {
    const std::string& key = item.key();
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    keys_by_id.emplace(id, key);
  }
  for (const auto& [id, key] : keys_by_id)
    add_token(file, "added_tokens_decoder." + key, id, definition);

  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    require_added(file, fmt::format("{}_token", role), definition);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const auto& item : file.at(key).items())
      require_added(file, fmt::format("{}.{}", key, item.key()), definition);
  }
}

}  // namespace linocut
