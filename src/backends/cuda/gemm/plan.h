#pragma once

#include <span>

#include "backends/cuda/device.h"
#include "backends/cuda/sm90/tensor_map.h"
#include "ops/ops.h"

// Every product is a convolution: a matrix is an image one pixel high, under a filter of one tap.
namespace linocut::cuda::gemm {

struct Problem {
  Tensor x;
  Tensor weight;
  int outputs = 0;  // columns of the result
  Grid grid;        // of x, or a longer row of pixels, whose rest reads as zeros
  int taps_per_side = 1;
  int phases_per_side = 1;
  bool gated = false;  // two weight rows, `outputs` apart, for each column
};

struct TileShape {
  int rows = 0;
  int cols = 0;  // weight rows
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
  LINOCUT_SHARED int steps() const { return taps_per_side * taps_per_side * steps_per_tap; }
  LINOCUT_SHARED int phases() const { return phases_per_side * phases_per_side; }
  LINOCUT_SHARED int units() const { return units_down * units_across * phases(); }
  LINOCUT_SHARED int x_of(int row) const { return row & ((1 << patch_shift) - 1); }
  LINOCUT_SHARED int y_of(int row) const { return row >> patch_shift; }

  LINOCUT_SHARED Tile tile(int unit, int rank) const {
    const int phase = unit % phases();
    const int place = unit / phases();
    const int top = place / (band * units_across) * band;
    const int height = units_down - top < band ? units_down - top : band;
    const int within = place - top * units_across;
    int down = top + within % height;
    int across = within / height;
    if (shared == Shared::kWeights) down = 2 * down + rank;
    if (shared == Shared::kInputs) across = 2 * across + rank;
    return {down % patches_across * patch.width, down / patches_across * patch.height,
            across * tile_outputs, phase % 2, phase / 2};
  }

  // The result's row for one of a tile's, or -1 outside the image.
  LINOCUT_SHARED int output_row(const Tile& tile, int row) const {
    const int x = tile.x + x_of(row);
    const int y = tile.y + y_of(row);
    if (x >= grid.width || y >= grid.height) return -1;
    return ((y * phases_per_side + tile.phase_y) * grid.width + x) * phases_per_side + tile.phase_x;
  }
};

struct Plan {
  CUtensorMap inputs;   // [channel, x, y]
  CUtensorMap weights;  // [channel, tap, row]
  Schedule schedule;
  TileShape shape;
  int blocks;
};

// Chooses the shape that should finish first. The choice never changes the result, since every
// shape adds each sum's terms in the same order.
Plan make_plan(const Device& device, const Problem& problem, std::span<const TileShape> shapes);

}  // namespace linocut::cuda::gemm
