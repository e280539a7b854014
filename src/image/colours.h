#pragma once

#include "image/decoders.h"

namespace linocut {

// Leaves sRGB in the image's pixels. A profile that cannot be used counts as none, as in browsers.
void convert_to_srgb(Decoded& found);

}  // namespace linocut
