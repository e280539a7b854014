#pragma once

#include "linocut/image.h"

namespace linocut {

std::string png_in_base64(const Image& image);

}  // namespace linocut
