#pragma once

#include "ops/ops.h"

// Every product is a convolution: a matrix is an image one pixel high, under a filter of one tap.
namespace linocut::cuda::gemm {

struct Problem {
  Tensor x;
  Tensor weight;
  int outputs = 0;  // columns of the result
  Grid grid;        // of the filter's places, or a longer row of them, whose rest reads as zeros
  int taps_per_side = 1;
  int phases_per_side = 1;
  int stride = 1;
  bool gated = false;    // two weight rows, `outputs` apart, for each column
  int row_multiple = 1;  // tiles cover the rows up to a multiple of this

  int64_t tap_bytes() const {
    const int taps = taps_per_side * taps_per_side;
    return taps > 1 ? weight.cols / taps * size_of(weight.type) : weight.row_bytes;
  }
};

inline Problem matrix_problem(const Tensor& x, const Tensor& weight, const Tensor& out) {
  return {x, weight, static_cast<int>(out.cols), {static_cast<int>(out.rows), 1}};
}

struct TileShape {
  int rows = 0;
  int cols = 0;        // weight rows
  int step_bytes = 0;  // of each row

  bool operator==(const TileShape&) const = default;
};

// A kernel's candidates, each a type with a TileShape.
template <typename... Shapes>
struct ShapeList {
  static constexpr TileShape kSizes[] = {Shapes::kSize...};

  static void with(TileShape chosen, auto visit) {
    ((chosen == Shapes::kSize ? visit(Shapes()) : void()), ...);
  }
};

// What the two blocks of a pair load half each of, and send to both.
enum class Shared : uint8_t { kNothing, kInputs, kWeights };

struct Tile {
  int x, y;  // its first pixel
  int col;   // its first column of the result
  int phase_x, phase_y;
};

// How a problem is cut into tiles, and the order in which blocks take them. A unit is one tile for
// each block of a pair, or a single tile.
struct Schedule {
  Grid grid;
  int outputs;
  int taps_per_side;
  int phases_per_side;
  int stride;
  int margin;  // of zeros, left and above
  int steps_per_tap;
  Shared shared;
  int product_rows;  // of the result; any after them have no input

  // A tile's rows are a patch of pixels. Row r lies at (r mod 2^shift, r >> shift) in it.
  Grid patch;
  int patch_shift;
  int patches_across;
  int tile_outputs;

  // Units go down a band of this many rows of them before moving right, so that the blocks at work
  // share inputs and weights in the L2 cache.
  int band;
  int units_down;
  int units_across;

  LINOCUT_SHARED bool paired() const { return shared != Shared::kNothing; }
  LINOCUT_SHARED int input_height() const { return grid.height * stride; }
  LINOCUT_SHARED int steps() const { return taps_per_side * taps_per_side * steps_per_tap; }
  LINOCUT_SHARED int phases() const { return phases_per_side * phases_per_side; }
  LINOCUT_SHARED int units() const { return units_down * units_across * phases(); }
  LINOCUT_SHARED int x_of(int row) const { return row & ((1 << patch_shift) - 1); }
  LINOCUT_SHARED int y_of(int row) const { return row >> patch_shift; }

  LINOCUT_SHARED Tile tile(int unit, int rank) const {
    const int phase = unit % phases();
    const int place = unit / phases();
    const int first = place / (band * units_across) * band;
    const int height = units_down - first < band ? units_down - first : band;
    const int within = place - first * units_across;
    int down = first + within % height;
    int across = within / height;
    if (shared == Shared::kWeights) down = 2 * down + rank;
    if (shared == Shared::kInputs) across = 2 * across + rank;
    return {down % patches_across * patch.width, down / patches_across * patch.height,
            across * tile_outputs, phase % 2, phase / 2};
  }

  // The input pixel that a tile's row sees under the first tap.
  LINOCUT_SHARED int left(const Tile& tile, int row) const {
    return (tile.x + x_of(row)) * stride + tile.phase_x - margin;
  }
  LINOCUT_SHARED int top(const Tile& tile, int row) const {
    return (tile.y + y_of(row)) * stride + tile.phase_y - margin;
  }
  LINOCUT_SHARED int first_weight_row(const Tile& tile) const {
    return (tile.phase_y * 2 + tile.phase_x) * outputs + tile.col;
  }

  // The result's row for one of a tile's, or -1 outside the image.
  LINOCUT_SHARED int output_row(const Tile& tile, int row) const {
    const int x = tile.x + x_of(row);
    const int y = tile.y + y_of(row);
    if (x >= grid.width || y >= grid.height) return -1;
    return ((y * phases_per_side + tile.phase_y) * grid.width + x) * phases_per_side + tile.phase_x;
  }
};

// A band has about `band_rows` rows of pixels.
Schedule make_schedule(const Problem& problem, TileShape shape, Shared shared, int band_rows);

}  // namespace linocut::cuda::gemm
