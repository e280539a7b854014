#pragma once

#include <functional>
#include <string>

#include "core/json.h"

namespace linocut {

// Reads lines, JSON Lines, a JSON array, or a table with a column of prompts, from a file, a pipe
// or "-". Each prompt comes as the fields of a request. An error that `take` throws gets its place.
void for_each_prompt(const fs::path& path,
                     const std::function<void(const Json& fields, const std::string& place)>& take);

// The text itself, or all of standard input for "-".
std::string prompt_from(const std::string& text);

}  // namespace linocut
