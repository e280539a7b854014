#pragma once

#include <string>
#include <string_view>

#include "linocut/image.h"

namespace linocut::report {

// Safe both between tags and in a quoted attribute.
std::string escape(std::string_view text);
std::string percent(double share);
std::string data_url(const Image& image);

}  // namespace linocut::report
