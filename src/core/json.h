#pragma once

#include <nlohmann/json.hpp>

#include <string_view>

#include "core/file.h"

namespace linocut {

using Json = nlohmann::json;

// Both return an object, or fail with a message that names the origin.
Json parse_json_object(std::string_view text, std::string_view origin);
Json read_json_object(const fs::path& path);

}  // namespace linocut
