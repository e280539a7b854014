#include "requests/codecs.h"
#include "image/base64.h"

namespace linocut::codec {
namespace {

void read_size(const Config& fields, const std::string& key, Series& to) {
  const std::string size = fields.text(key);
  if (size == "auto") return;
  const size_t cross = size.find('x');
  to.request.width = number_in<int>(size.substr(0, cross));
  to.request.height = number_in<int>(size.substr(cross + 1));
  if (cross == size.npos || to.request.width < 0 || to.request.height < 0)
    fields.refuse(key, R"("auto", or a width and a height as in "1024x768")");
}

}  // namespace

void read(const Config& fields, const std::string& key, std::string& to) { to = fields.text(key); }
void read(const Config& fields, const std::string& key, bool& to) { to = fields.flag(key, false); }
void read(const Config& fields, const std::string& key, float& to) { to = fields.number(key); }
void read(const Config& fields, const std::string& key, int& to) {
  to = fields.integer(key, 0, INT32_MAX);
}

void read(const Config& fields, const std::string& key, uint64_t& to) {
  const Json& value = fields.at(key);
  // Past 2^53, a number with a point or an exponent may have lost digits.
  const double real = value.is_number_float() ? value.get<double>() : NAN;
  if (!value.is_number_unsigned() && !(real == std::floor(real) && real >= 0 && real <= 0x1p53))
    fields.refuse(key, "a whole number from 0 to 2^64 - 1");
  to = value;
}

void read(const Config& fields, const std::string& key, Rng& to) {
  to = fields.at(key) == "cpu" ? Rng::kCpu : Rng::kCuda;
}

void read(const Config& fields, const std::string& key, Lora& to) {
  const Json& lora = fields.at(key);
  if (!lora.is_string() && !(lora.contains("name") && lora.size() == 1 + lora.count("weight")))
    fields.refuse(key, R"(a name, or {"name": TEXT, "weight": NUMBER})");
  to.file = fields.text(lora.is_string() ? key : key + ".name", std::nullopt);
  to.weight = fields.number(key + ".weight", 1);
}

void read(const Config& fields, const std::string& key, double& to) { to = fields.number(key); }

void read(const Config& fields, const std::string& key, Input& to) {
  const std::string text = fields.text(key, std::nullopt);
  if (text.empty()) fields.refuse(key, "a picture's file");
  std::optional<std::string> bytes = from_data_url(text);
  to = bytes ? Input{key, std::make_shared<std::string>(std::move(*bytes))} : Input{text};
}

void parse_another(const std::string& text, Json& to) { to.push_back(text); }

void parse_text(const std::string& text, Json& to) { to = text; }

void parse_switch(const std::string& text, Json& to) {
  const std::string word = lowered(text);
  to = word == "true" || word == "false" ? Json(word == "true") : Json(text);
}

// A colon belongs to the name unless a number follows it.
void parse_lora(const std::string& text, Json& to) {
  const size_t colon = text.rfind(':');
  const auto weight = number_in<float>(text.substr(colon + 1));
  const bool weighted = colon != text.npos && weight && !fs::exists(text);
  to.push_back(weighted ? Lora{text.substr(0, colon), *weight} : Lora{text});
}

Field::Codec size() {
  return {"WxH",          "str",     read_size, [](const Series&) { return Json(); },
          [](Series&) {}, parse_text};
}

}  // namespace linocut::codec

void linocut::to_json(Json& json, const Input& input) {
  if (input.empty() || input.is_file()) {
    json = input.name;
  } else {
    json = "data:;base64," + to_base64(input.pixels ? encode_png(*input.pixels) : *input.bytes);
  }
}
