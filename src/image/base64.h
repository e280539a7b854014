#pragma once

#include <optional>

#include "linocut/image.h"

namespace linocut {

std::string to_base64(std::string_view bytes);
// The bytes of a data: URL, if it is one, in base64.
std::optional<std::string> from_data_url(std::string_view url);

}  // namespace linocut
