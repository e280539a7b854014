#include "checkpoint/receipt.h"

#include <algorithm>

#include "core/fail.h"
#include "core/json.h"
#include "hash/digest.h"

namespace linocut {
namespace {

// The receipt's checksum is of its own text, with zeros in the place of these digits.
constexpr std::string_view kChecksumField = R"("receipt_checksum": ")";
constexpr size_t kDigits = 16;

[[noreturn]] void fail_damaged(const fs::path& path, std::string_view cause) {
  fail("{}: the receipt is damaged: {}. Download or make the checkpoint again.", path.string(),
       cause);
}

std::string with_checksum(std::string text) {
  const size_t field = text.rfind(kChecksumField);
  if (field == std::string::npos) return "";
  const size_t digits = field + kChecksumField.size();
  text.replace(digits, kDigits, kDigits, '0');
  return text.replace(digits, kDigits, xxh3_of(text));
}

bool stays_inside(const fs::path& name) {
  return name.is_relative() &&
         std::none_of(name.begin(), name.end(), [](const fs::path& part) { return part == ".."; });
}

Receipt parse(const Json& json, const fs::path& path) {
  const auto whole = [&](const Json& object, const char* key) -> const Json& {
    if (!object.at(key).is_number_unsigned())
      fail_damaged(path, fmt::format("its {} is not a count", key));
    return object[key];
  };
  Receipt receipt{whole(json, "format_version"),
                  json.at("scheme"),
                  json.at("variant"),
                  json.at("source").at("model"),
                  json.at("source").at("revision"),
                  whole(json.at("needs"), "weight_bytes")};
  for (const auto& [name, component] : json.at("components").items()) {
    Receipt::ComponentRecord& record = receipt.components[name];
    record.quantized_layers = whole(component, "quantized_layers");
    for (const Json& layer : component.at("layers")) {
      const auto scheme = scheme_named(layer.at("scheme").get<std::string>());
      if (!scheme || scheme == Scheme::kAuto) fail_damaged(path, "a layer's scheme is unknown");
      LayerRecipe recipe{*scheme};
      if (!layer.at("error").is_null()) recipe.error = layer.at("error").get<double>();
      if (layer.contains("attention")) {
        recipe.eight_bit_attention = layer["attention"].at("bits") == 8;
        recipe.attention_error = layer["attention"].at("error_in_8_bits").get<double>();
      }
      record.layers.emplace_back(layer.at("name"), recipe);
    }
  }
  for (const auto& [name, file] : json.at("files").items()) {
    if (!stays_inside(name)) fail_damaged(path, "it names a file outside its folder");
    receipt.files[name] = {whole(file, "bytes"), file.at("sha256"), file.value("header", ""),
                           file.value("tensors", Json::object())};
  }
  return receipt;
}

}  // namespace

Receipt read_receipt(const fs::path& path) {
  const std::string text = read_file(path);
  const Json json = parse_json_object(text, path.string());
  const Json version = json.value("format_version", Json());
  if (version.is_number() && version > kFormatVersion) {
    fail("{}: has checkpoint format {}, and this linocut reads up to {}. Upgrade linocut.",
         path.string(), version.dump(), kFormatVersion);
  }
  if (with_checksum(text) != text) fail_damaged(path, "it does not match its own checksum");
  try {
    return parse(json, path);
  } catch (const Json::exception& error) {
    fail_damaged(path, error.what());
  }
}

std::string to_json(const Receipt& receipt) {
  using Fields = nlohmann::ordered_json;
  Fields json{{"format_version", receipt.format_version},
              {"scheme", receipt.scheme},
              {"variant", receipt.variant},
              {"source", {{"model", receipt.source_model}, {"revision", receipt.source_revision}}},
              {"needs",
               {{"device", "a CPU, or a CUDA card of compute capability 8.0 or later"},
                {"weight_bytes", receipt.weight_bytes}}}};
  for (const auto& [name, component] : receipt.components) {
    Fields layers = Fields::array();
    for (const auto& [layer, recipe] : component.layers) {
      layers.push_back({{"name", layer},
                        {"scheme", name_of(recipe.scheme)},
                        {"error", recipe.error ? Fields(*recipe.error) : Fields()}});
      if (!recipe.attention_error) continue;
      layers.back()["attention"] = {{"bits", recipe.eight_bit_attention ? 8 : 16},
                                    {"error_in_8_bits", *recipe.attention_error}};
    }
    json["components"][name] = {{"quantized_layers", component.quantized_layers},
                                {"layers", layers}};
  }
  for (const auto& [name, file] : receipt.files) {
    Fields& fields = json["files"][name] = {{"bytes", file.bytes}, {"sha256", file.sha256}};
    if (file.header_checksum.empty()) continue;
    fields.update({{"header", file.header_checksum}, {"tensors", file.tensor_checksums}});
  }
  json["receipt_checksum"] = std::string(kDigits, '0');
  return with_checksum(json.dump(1, ' ', false, Fields::error_handler_t::replace) + "\n");
}

}  // namespace linocut
