#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/text.h"
#include "requests/fields.h"
#include "tokenizer/unicode.h"

// How each type of field is read.
namespace linocut::codec {

void read(const Config& fields, const std::string& key, std::string& to);
void read(const Config& fields, const std::string& key, bool& to);
void read(const Config& fields, const std::string& key, int& to);
void read(const Config& fields, const std::string& key, float& to);
void read(const Config& fields, const std::string& key, uint64_t& to);
void read(const Config& fields, const std::string& key, Rng& to);
void read(const Config& fields, const std::string& key, Lora& to);
void read(const Config& fields, const std::string& key, double& to);
// A path, or a data: URL.
void read(const Config& fields, const std::string& key, Input& to);

template <typename Item>
void read(const Config& fields, const std::string& key, std::vector<Item>& to) {
  to.resize(fields.count(key));
  for (size_t i = 0; i < to.size(); ++i) read(fields, key + "." + std::to_string(i), to[i]);
}

template <typename Value>
void read(const Config& fields, const std::string& key, std::optional<Value>& to) {
  read(fields, key, to.emplace());
}

void parse_text(const std::string& text, Json& to);
void parse_switch(const std::string& text, Json& to);

// What is no such number stays text, to be refused as it is read.
template <typename Number>
void parse_number(const std::string& text, Json& to) {
  const std::optional<Number> number = number_in<Number>(trimmed(text));
  to = number && std::isfinite(*number) ? Json(*number) : Json(text);
}

template <typename Number>
void parse_numbers(const std::string& text, Json& to) {
  to = Json::array();
  if (text == "none") return;
  for (const auto item : std::views::split(text, ','))
    parse_number<Number>({item.begin(), item.end()}, to.emplace_back());
}

// It joins the list.
void parse_another(const std::string& text, Json& to);
// FILE[:WEIGHT] joins the list.
void parse_lora(const std::string& text, Json& to);

template <typename Owner, typename Value>
Field::Codec of(Value Owner::* member, const std::string& type, const std::string& hint,
                decltype(Field::Codec::parse) parse) {
  const auto in = [member](auto& series) -> auto& {
    if constexpr (std::is_same_v<Owner, Series>) {
      return series.*member;
    } else {
      return series.request.*member;
    }
  };
  return {type,
          hint,
          [=](auto& fields, auto& key, Series& to) { read(fields, key, in(to)); },
          [=](const Series& series) { return Json(in(series)); },
          [=](Series& series) { in(series) = Owner().*member; },
          parse};
}

template <typename Number>
constexpr const char* kHint = std::is_integral_v<Number> ? "int" : "float";

Field::Codec text(auto member) { return of(member, "TEXT", "str", parse_text); }
Field::Codec on_or_off(auto member) { return of(member, "", "bool", parse_switch); }

template <typename Number>
Field::Codec number(auto member) {
  return of(member, "N", kHint<Number>, parse_number<Number>);
}

template <typename Number>
Field::Codec numbers(auto member) {
  return of(member, "N,N,...", fmt::format("Sequence[{}]", kHint<Number>), parse_numbers<Number>);
}

Field::Codec choice(auto member, const std::vector<std::string>& names) {
  Field::Codec codec = of(member, fmt::format("{}", fmt::join(names, "|")),
                          fmt::format("Literal{}", names), parse_text);
  codec.read = [names, read = codec.read](const Config& fields, const std::string& key,
                                          Series& to) {
    if (!std::ranges::contains(names, fields.text(key)))
      fields.refuse(key, fmt::format("one of {}", fmt::join(names, ", ")));
    read(fields, key, to);
  };
  return codec;
}

// A width and a height in one.
Field::Codec size();

}  // namespace linocut::codec

namespace linocut {

void to_json(Json& json, const Input& input);
inline void to_json(Json& json, Rng rng) { json = rng == Rng::kCpu ? "cpu" : "cuda"; }
inline void to_json(Json& json, const Lora& lora) {
  json = {{"name", lora.file}, {"weight", lora.weight}};
}

}  // namespace linocut
