#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace linocut {

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_length(std::string_view text);

std::string to_utf8(int32_t code_point);

// `text` must be valid UTF-8.
std::string to_nfc(std::string_view text);

// Without white space at either end, as Python's str.strip() leaves it.
std::string_view trimmed(std::string_view text);

}  // namespace linocut
