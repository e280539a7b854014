#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string_view>

#include "core/file.h"

namespace linocut {

using Json = nlohmann::json;

bool is_nested_too_deeply(const Json& value, int depth = 0);

// Both return an object, or fail with a message that names the origin.
Json parse_json_object(std::string_view text, std::string_view origin,
                       std::string_view remedy = "Repair it, or download it again.");
Json read_json_object(const fs::path& path);

// A path need not be UTF-8, and JSON must be.
template <typename AnyJson>
std::string to_text(const AnyJson& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace linocut

template <typename Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  static void to_json(json& to, const std::optional<Value>& from) {
    to = from ? json(*from) : json();
  }
  static void from_json(const json& from, std::optional<Value>& to) {
    to = from.is_null() ? std::nullopt : std::optional(from.get<Value>());
  }
};
