#pragma once

#include "core/grid.h"
#include "linocut/image.h"

namespace linocut {

inline Grid size_of(const Image& image) { return {image.width, image.height}; }

enum class Filter : uint8_t { kLanczos, kBicubic };

// As Pillow resizes 8-bit images, to the level: across and then down, with alpha premultiplied.
Image resized(const Image& image, Grid size, Filter filter = Filter::kLanczos);

// The rectangle from a corner on. Where it reaches past the image, it repeats the edge.
Image window_of(const Image& image, Grid size, Grid corner = {});

// Without alpha.
Image over_white(Image image);

}  // namespace linocut
