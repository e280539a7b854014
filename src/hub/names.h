#pragma once

#include "hash/digest.h"

// Names from the user, the server and the cache all become paths, so each is checked first.
namespace linocut::hub {

bool is_repository(std::string_view name);
// Whether the path stays below any folder that it is appended to.
bool is_safe_path(std::string_view path);
inline bool is_sha1(std::string_view text) { return is_hex(text, 40); }

}  // namespace linocut::hub
