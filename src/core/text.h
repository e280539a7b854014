#pragma once

#include <charconv>
#include <optional>
#include <string>

namespace linocut {

// Only ASCII changes, whatever the locale.
inline std::string lowered(std::string text) {
  for (char& letter : text) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return text;
}

// In decimal only, and all of the text.
template <typename Number>
std::optional<Number> number_in(std::string_view text) {
  Number value = 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace linocut
