#include "core/json.h"

#include <algorithm>

#include "core/fail.h"

namespace linocut {
namespace {

// Copying, comparing and printing JSON all recurse, so hostile nesting would overflow the stack.
constexpr int kMaxDepth = 64;

}  // namespace

bool is_nested_too_deeply(const Json& value, int depth) {
  if (!value.is_structured()) return false;
  return depth == kMaxDepth || std::any_of(value.begin(), value.end(), [&](const Json& child) {
           return is_nested_too_deeply(child, depth + 1);
         });
}

Json parse_json_object(std::string_view text, std::string_view origin, std::string_view remedy) {
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::exception& error) {
    fail("{}: is not valid JSON ({:.200}). {}", origin, error.what(), remedy);
  }
  if (!value.is_object() || is_nested_too_deeply(value)) {
    fail("{}: must be a JSON object of at most {} levels. {}", origin, kMaxDepth, remedy);
  }
  return value;
}

Json read_json_object(const fs::path& path) {
  return parse_json_object(read_file(path), path.string());
}

}  // namespace linocut
