#pragma once

#include "image/resize.h"

namespace linocut {

// Which pixels are repainted.
struct Mask {
  Grid size;
  std::vector<uint8_t> repaints;  // 1 or 0

  bool at(int x, int y) const { return repaints[int64_t{y} * size.width + x] != 0; }
};

// Opaque, and white where it repaints. A picture with transparency is either white strokes on
// nothing, or has holes where it repaints, as it always has with `holes`.
Image plain_mask(Image picture, bool holes);

// From half way to white.
Mask threshold(const Image& plain);

// Outside the mask, the drawing fades into the source over so many pixels.
void restore(Image& drawing, const Image& source, const Mask& mask, int fade);

}  // namespace linocut
