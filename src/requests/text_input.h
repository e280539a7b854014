#pragma once

#include <string>
#include <string_view>

#include "core/file.h"

namespace linocut {

// A file, a pipe, or standard input for "-", as UTF-8 whose lines end in "\n".
std::string read_text(const fs::path& path);
// What messages call it.
std::string name_of_input(const fs::path& path);

// Without the spaces at either end, be they no-break or of no width.
std::string_view without_blanks(std::string_view text);

}  // namespace linocut
