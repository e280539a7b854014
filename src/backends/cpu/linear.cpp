// Linear layers and convolutions. Both operands stay packed in memory: each thread widens one panel
// at a time to FP32, in which products of BF16, FP8 or INT8 values are exact.
#include <omp.h>

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"

namespace linocut::cpu {
namespace {

constexpr int64_t kTileRows = 480;
constexpr int64_t kTileCols = 512;
constexpr int64_t kPanelDepth = 384;

// Writes `count` inputs of a row of the left operand, from input `first` on.
using Gather = std::function<void(int64_t row, int64_t first, int64_t count, float* to)>;

Gather rows_of(const Tensor& x) {
  return [x](int64_t row, int64_t first, int64_t count, float* to) {
    widen(x.type, x.row(row) + first * size_of(x.type), count, to);
  };
}

struct Tile {
  int64_t row, rows, col, cols;
};

// One thread's product of a tile.
class TileProduct {
 public:
  void compute(const Tile& tile, const Gather& gather, const float* row_scales,
               const Affine& layer) {
    const Tensor& weight = layer.weight;
    const Gather gather_weight = rows_of(weight);
    cols_ = tile.cols;
    left_.resize(tile.rows * kPanelDepth);
    right_.resize(tile.cols * kPanelDepth);
    sums_.resize(tile.rows * tile.cols);
    for (int64_t first = 0; first < weight.cols; first += kPanelDepth) {
      const int64_t depth = std::min(kPanelDepth, weight.cols - first);
      for (int64_t r = 0; r < tile.rows; ++r) gather(tile.row + r, first, depth, &left_[r * depth]);
      for (int64_t c = 0; c < tile.cols; ++c) {
        gather_weight(tile.col + c, first, depth, &right_[c * depth]);
      }
      multiply({.rows = tile.rows, .cols = tile.cols, .depth = depth, .accumulate = first > 0},
               left_.data(), right_.data(), sums_.data());
    }
    for (int64_t r = 0; r < tile.rows; ++r) {
      scale_and_shift(row(r), tile.cols, row_scales != nullptr ? row_scales[tile.row + r] : 1,
                      weight.scales != nullptr ? weight.scales + tile.col : nullptr,
                      layer.bias.empty() ? nullptr : layer.bias.row<float>(0) + tile.col);
    }
    for (const LowRank& term : std::span(layer.terms, layer.term_count)) add(tile, term);
  }

  float* row(int64_t index) { return &sums_[index * cols_]; }

 private:
  void add(const Tile& tile, const LowRank& term) {
    const int64_t rank = term.up.cols;
    const int64_t first = std::max<int64_t>(tile.col, term.first);
    const int64_t end = std::min(tile.col + tile.cols, term.first + term.up.rows);
    if (first >= end) return;
    left_.resize(tile.rows * rank);
    right_.assign(tile.cols * rank, 0);
    for (int64_t r = 0; r < tile.rows; ++r)
      rows_of(term.reduced)(tile.row + r, 0, rank, &left_[r * rank]);
    for (int64_t c = first; c < end; ++c)
      rows_of(term.up)(c - term.first, 0, rank, &right_[(c - tile.col) * rank]);
    multiply({.rows = tile.rows, .cols = tile.cols, .depth = rank, .accumulate = true},
             left_.data(), right_.data(), sums_.data());
  }

  int64_t cols_ = 0;
  std::vector<float> left_, right_, sums_;
};

// Tiles are as large as leaves every thread an equal share of them.
void for_each_tile(int64_t rows, int64_t cols, const std::function<void(const Tile&)>& work) {
  const int64_t threads = omp_get_max_threads();
  const int64_t tile_rows = ceil_div(rows, ceil_div(rows, kTileRows));
  const int64_t down = ceil_div(rows, tile_rows);
  int64_t across = ceil_div(cols, kTileCols);
  while (down * across < 8 * threads && down * across % threads != 0) ++across;
  const int64_t tile_cols = round_up(ceil_div(cols, across), 32);
  across = ceil_div(cols, tile_cols);
#pragma omp parallel for schedule(dynamic)
  for (int64_t index = 0; index < down * across; ++index) {
    const int64_t row = index / across * tile_rows;
    const int64_t col = index % across * tile_cols;
    work({row, std::min(tile_rows, rows - row), col, std::min(tile_cols, cols - col)});
  }
}

// The operation on inputs from gather(r), with the rows of its result at place(r).
void project(const op::Linear& op, const Gather& gather,
             const std::function<int64_t(int64_t)>& place) {
  for_each_tile(op.x.rows, op.out.cols, [&](const Tile& tile) {
    thread_local TileProduct product;
    product.compute(tile, gather, op.x.scales, op.layer);
    float residual[kTileCols];
    for (int64_t r = 0; r < tile.rows; ++r) {
      const int64_t row = place(tile.row + r);
      if (op.gelu) gelu(product.row(r), tile.cols);
      if (op.accumulate) {
        widen(op.out.type, op.out.slice_cols(tile.col, tile.cols).row(row), tile.cols, residual);
      }
      scale_and_shift(product.row(r), tile.cols, 1,
                      op.gate.slice_cols(tile.col, tile.cols).row<float>(0),
                      op.accumulate ? residual : nullptr);
      store_row(product.row(r), op.out.slice_cols(tile.col, tile.cols), row);
    }
  });
}

// The inputs under the filter at each pixel, tap after tap.
Gather windows_of(const op::Convolution& op, int phase_x, int phase_y) {
  return [&op, phase_x, phase_y](int64_t pixel, int64_t first, int64_t count, float* to) {
    const int side = op.taps_per_side();
    const int margin = 2 - op.stride();
    const int64_t tap_width = op.layer.weight.cols / (side * side);
    const int64_t left = pixel % op.places().width * op.stride() + phase_x - margin;
    const int64_t top = pixel / op.places().width * op.stride() + phase_y - margin;
    for (int64_t tap = first / tap_width, channel = first % tap_width; count > 0; ++tap) {
      const int64_t x = left + tap % side;
      const int64_t y = top + tap / side;
      const int64_t run = std::min(count, tap_width - channel);
      const bool inside = x >= 0 && x < op.grid.width && y >= 0 && y < op.grid.height;
      const int64_t real = inside ? std::clamp<int64_t>(op.x.cols - channel, 0, run) : 0;
      if (real > 0)
        widen(op.x.type, op.x.slice_cols(channel, real).row(y * op.grid.width + x), real, to);
      std::fill(to + real, to + run, 0.0F);
      to += run;
      count -= run;
      channel = 0;
    }
  };
}

}  // namespace

void run(const op::Linear& op) {
  project(op, rows_of(op.x), [](int64_t row) { return row; });
}

// Packing would gain nothing here, so it is left to attention to round as the packed form does.
void run(const op::QkvLinear& op) {
  const Tensor out = op.out.slice_rows(0, op.x.rows);
  run(op::Linear{.x = op.x, .layer = op.layer, .out = out});
  rotate_heads(op.rotation, out);
  run(appending(op));
}

void run(const op::GatedLinear& op) {
  const int64_t width = op.out.cols;
  const Gather gather = rows_of(op.x);
  for_each_tile(op.x.rows, width, [&](const Tile& tile) {
    thread_local TileProduct a;
    thread_local TileProduct b;
    if (!op.only_b) a.compute(tile, gather, op.x.scales, op.layer.outputs(0, width));
    b.compute(tile, gather, op.x.scales, op.layer.outputs(op.only_b ? 0 : width, width));
    const Tensor out = op.out.slice_cols(tile.col, tile.cols);
    float stored[kTileCols];
    for (int64_t r = 0; r < tile.rows; ++r) {
      float* values = op.only_b ? stored : a.row(r);
      if (op.only_b) widen(out.type, out.row(tile.row + r), tile.cols, stored);
      if (op.gating == op::Gating::kBounded) {
        bounded_gate(values, b.row(r), tile.cols);
      } else {
        silu(values, tile.cols);
        scale_and_shift(values, tile.cols, 1, b.row(r), nullptr);
      }
      store_row(values, out, tile.row + r);
    }
  });
}

void run(const op::Convolution& op) {
  const int phases = op.phases_per_side();
  const int64_t width = op.places().width;
  for (int phase = 0; phase < phases * phases; ++phase) {
    const int phase_x = phase % phases;
    const int phase_y = phase / phases;
    const Affine filter{op.layer.weight.slice_rows(phase * op.out.cols, op.out.cols),
                        op.layer.bias};
    project({op.x.slice_rows(0, op.places().cells()), filter, op.out, op.accumulate},
            windows_of(op, phase_x, phase_y), [&](int64_t pixel) {
              return ((pixel / width * phases + phase_y) * width + pixel % width) * phases +
                     phase_x;
            });
  }
}

}  // namespace linocut::cpu
