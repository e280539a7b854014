#pragma once

#include "image/resize.h"
#include "ops/context.h"

// From a picture's bytes to values in [-1, 1] on the device.
namespace linocut {

// Fills a row for each pixel from `first` on. A fourth column is alpha.
void upload_pixels(Context& context, const Image& image, int64_t first, const Tensor& to);

// A BF16 row of [RGB, copies, side, side] for each square, the squares of a group together.
Buffer upload_squares(Context& context, const Image& image, int side, int copies = 1,
                      int group_side = 1);

// Where one of those rows lies among the squares.
inline Grid place_of_square(int index, Grid squares, int group_side) {
  const int group = index / (group_side * group_side);
  const int across = squares.width / group_side;
  return {group % across * group_side + index % group_side,
          group / across * group_side + index / group_side % group_side};
}

}  // namespace linocut
