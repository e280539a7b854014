#include "evaluate/distances/features.h"

#include <algorithm>

#include "core/parallel.h"

namespace linocut {
namespace {

Tensor matrix_at(const float* values, int64_t rows, int64_t cols) {
  return {DType::kF32, rows, cols, cols * 4,
          reinterpret_cast<std::byte*>(const_cast<float*>(values))};
}

}  // namespace

// A product with the windows of a few rows of pixels at a time.
Features RectifiedConvolution::operator()(Backend& cpu, const Features& input) const {
  constexpr int64_t kPixels = 4096;
  const auto [inputs, outputs, kernel, stride, padding] = shape;
  const auto side = [&](int64_t size) { return (size + 2 * padding - kernel) / stride + 1; };
  Features output{side(input.height), side(input.width), outputs};
  const int64_t taps = kernel * kernel;
  std::vector<float> windows(kPixels * inputs * taps);
  for (int64_t first = 0; first < output.height * output.width; first += kPixels) {
    const int64_t count = std::min(kPixels, output.height * output.width - first);
    parallel_for(count, worker_count(), [&](int64_t pixel, int /*worker*/) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t y = (first + pixel) / output.width * stride - padding + tap / kernel;
        const int64_t x = (first + pixel) % output.width * stride - padding + tap % kernel;
        const bool inside = y >= 0 && y < input.height && x >= 0 && x < input.width;
        for (int64_t c = 0; c < inputs; ++c)
          windows[(pixel * inputs + c) * taps + tap] = inside ? input.at(y, x)[c] : 0;
      }
    });
    cpu.run(op::Linear{
        matrix_at(windows.data(), count, inputs * taps),
        {matrix_at(weight.data(), outputs, inputs * taps), matrix_at(bias.data(), 1, outputs)},
        matrix_at(&output.values[first * outputs], count, outputs)});
  }
  for (float& value : output.values) value = std::max(value, 0.0F);
  return output;
}

Features max_pool(const Features& input) {
  Features output{(input.height - 1) / 2, (input.width - 1) / 2, input.channels};
  parallel_for(output.height, worker_count(), [&](int64_t y, int /*worker*/) {
    for (int64_t x = 0; x < output.width; ++x) {
      float* out = output.at(y, x);
      std::copy_n(input.at(2 * y, 2 * x), input.channels, out);
      for (int tap = 1; tap < 9; ++tap) {
        const float* in = input.at(2 * y + tap / 3, 2 * x + tap % 3);
        for (int64_t c = 0; c < input.channels; ++c) out[c] = std::max(out[c], in[c]);
      }
    }
  });
  return output;
}

}  // namespace linocut
