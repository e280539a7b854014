#include <fmt/format.h>

#include <algorithm>

#include "rig.h"

namespace linocut::test {
namespace {

using enum DType;

Case depthwise(Grid grid, int channels, Grid taps, Grid before) {
  return {fmt::format("depthwise_{}x{}x{}", grid.width, grid.height, channels), [=](Rig& rig) {
            const Operand x = rig.put(kBf16, rig.gaussian(grid.cells(), channels));
            const Operand filters = rig.biases(channels * taps.cells());
            const Operand bias = rig.biases(channels);
            Matrix expected{grid.cells(), channels};
            for (int i = 0; i < std::ssize(expected.values); ++i) {
              const int pixel = i / channels;
              const int channel = i % channels;
              double sum = bias.values(0, channel);
              for (int tap = 0; tap < taps.cells(); ++tap) {
                const int col = pixel % grid.width + tap % taps.width - before.width;
                const int row = pixel / grid.width + tap / taps.width - before.height;
                if (col < 0 || row < 0 || col >= grid.width || row >= grid.height) continue;
                sum += x.values(row * grid.width + col, channel) *
                       filters.values(0, channel * taps.cells() + tap);
              }
              expected.values[i] = gelu(sum);
            }
            const Tensor out = rig.blank(kBf16, grid.cells(), channels);
            rig.run(op::DepthwiseConvolution{x.tensor, grid, taps, before, filters.tensor,
                                             bias.tensor, op::Function::kGelu, out});
            rig.expect_close(out, expected, kBf16Error + kF32Error);
          }};
}

Case windows(Grid grid, Grid window, int channels) {
  return {fmt::format("windows_{}x{}", grid.width, grid.height), [=](Rig& rig) {
            const Operand image = rig.put(kBf16, rig.gaussian(grid.cells(), channels));
            Matrix expected{0, channels};
            for (int top = 0; top < grid.height; top += window.height) {
              for (int left = 0; left < grid.width; left += window.width) {
                for (int i = 0; i < window.cells(); ++i, ++expected.rows) {
                  const int row = std::min(top + i / window.width, grid.height - 1);
                  const int col = std::min(left + i % window.width, grid.width - 1);
                  const double* pixel = &image.values(row * grid.width + col, 0);
                  expected.values.insert(expected.values.end(), pixel, pixel + channels);
                }
              }
            }
            const Tensor cut = rig.blank(kBf16, expected.rows, channels);
            rig.run(op::Windows{image.tensor, grid, window, cut});
            rig.expect_close(cut, expected, 0);
            const Tensor joined = rig.blank(kF32, grid.cells(), channels);
            rig.run(op::Windows{joined, grid, window, cut, /*join=*/true});
            rig.expect_close(joined, image.values, 0);
          }};
}

Case spread(int inputs, int outputs, int phases, int (*source)(int output, int below)) {
  return {fmt::format("spread_{}_to_{}_by_{}", inputs, outputs, phases), [=](Rig& rig) {
            const Grid grid{5, 3};
            const Operand x = rig.put(kBf16, rig.gaussian(grid.cells(), inputs));
            Matrix expected{4 * grid.cells(), outputs};
            for (int pixel = 0; pixel < expected.rows; ++pixel) {
              const int row = pixel / (2 * grid.width);
              const int from = row / 2 * grid.width + pixel % (2 * grid.width) / 2;
              for (int o = 0; o < outputs; ++o)
                expected(pixel, o) = x.values(from, source(o, row % 2));
            }
            const Tensor out = rig.blank(kBf16, expected.rows, outputs);
            rig.run(op::Spread{x.tensor, grid, phases, out});
            rig.expect_close(out, expected, 0);
          }};
}

// `source` is the channel whose square an output averages, or -1 for zeros.
Case condense(int inputs, int outputs, int phases, int (*source)(int output)) {
  return {fmt::format("condense_{}_to_{}_by_{}", inputs, outputs, phases), [=](Rig& rig) {
            const Grid grid{10, 6};
            const int side = phases == 1 ? 1 : 2;
            const Operand x = rig.put(kBf16, rig.gaussian(grid.cells(), inputs));
            Matrix expected{grid.cells() / (side * side), outputs};
            for (int pixel = 0; pixel < grid.cells(); ++pixel) {
              const int to =
                  pixel / grid.width / side * (grid.width / side) + pixel % grid.width / side;
              for (int o = 0; o < outputs; ++o)
                expected(to, o) += source(o) < 0 ? 0 : x.values(pixel, source(o)) / (side * side);
            }
            const Tensor out = rig.blank(kBf16, expected.rows, outputs);
            rig.run(op::Condense{x.tensor, grid, phases, out});
            rig.expect_close(out, expected, kBf16Error);
          }};
}

void check_from_pixels(Rig& rig) {
  const Tensor bytes = rig.blank(kU8, 1, 300);
  Matrix expected{100, 3};
  rig.fill(bytes, [&](const Tensor& host) {
    for (int i = 0; i < 300; ++i)
      expected.values[i] = 2.0 * (host.row<uint8_t>(0)[i] = i) / 255 - 1;
  });
  const Tensor out = rig.blank(kF32, 100, 3);
  rig.run(op::FromPixels{bytes.with_cols(3), out});
  rig.expect_close(out, expected, kF32Error);
}

Case mean_row(int rows, int cols) {
  return {fmt::format("mean_row_{}x{}", rows, cols), [=](Rig& rig) {
            const Operand x = rig.put(kBf16, rig.gaussian(rows, cols, 1, 0.2));
            Matrix expected{1, cols};
            for (int i = 0; i < rows * cols; ++i)
              expected(0, i % cols) += x.values.values[i] / rows;
            const Tensor out = rig.blank(kF32, 1, cols);
            rig.run(op::MeanRow{x.tensor, out});
            rig.expect_close(out, expected, kF32Error);
          }};
}

}  // namespace

std::vector<Case> image_cases() {
  return {depthwise({1, 1}, 8, {3, 3}, {1, 1}),
          depthwise({13, 7}, 136, {3, 3}, {1, 1}),
          depthwise({37, 1}, 520, {4, 1}, {3, 0}),
          windows({35, 9}, {8, 8}, 24),
          windows({32, 48}, {16, 16}, 3),
          windows({256, 8}, {1, 8}, 1),
          spread(16, 16, 8, [](int output, int) { return output; }),
          spread(32, 16, 8, [](int output, int) { return 2 * output + 1; }),
          spread(288, 144, 4, [](int output, int below) { return 2 * output + below; }),
          condense(16, 16, 4, [](int output) { return output; }),
          condense(24, 24, 1, [](int output) { return output; }),
          condense(96, 192, 8, [](int output) { return output % 2 == 0 ? -1 : output / 2; }),
          {"from_pixels", check_from_pixels},
          mean_row(1, 8),
          mean_row(64, 24),
          mean_row(5000, 384)};
}

}  // namespace linocut::test
