#include "image/features.h"

#include <algorithm>
#include <cstring>

#include "core/parallel.h"
#include "core/portable.h"

namespace linocut {
namespace {

// The sums of a tile, 6 pixels by 16 channels, take 12 of AVX2's 16 registers.
constexpr int kTilePixels = 6;
constexpr int kTileChannels = 16;
constexpr int kLanes = 8;
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// `in` is the top left of the first pixel's window. Stores the first `pixels` pixels.
LINOCUT_VECTORIZED void convolve_tile(const ConvolutionShape& shape, const float* in,
                                      int64_t row_stride, const float* weight, const float* bias,
                                      int64_t pixels, float* out) {
  const int64_t pixel_stride = shape.stride * shape.inputs;
  Vector sums[kTilePixels][2] = {};
  for (int64_t y = 0; y < shape.kernel; ++y, in += row_stride) {
    for (int64_t i = 0; i < shape.kernel * shape.inputs; ++i, weight += kTileChannels) {
      Vector low;
      Vector high;
      std::memcpy(&low, weight, sizeof low);
      std::memcpy(&high, weight + kLanes, sizeof high);
      for (int pixel = 0; pixel < kTilePixels; ++pixel) {
        sums[pixel][0] += in[pixel * pixel_stride + i] * low;
        sums[pixel][1] += in[pixel * pixel_stride + i] * high;
      }
    }
  }
  float tile[kTilePixels][kTileChannels];
  std::memcpy(tile, sums, sizeof tile);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, out += shape.outputs) {
    for (int c = 0; c < kTileChannels; ++c) out[c] = std::max(tile[pixel][c] + bias[c], 0.0F);
  }
}

// The right side gets more zeros, so that a row's last tile can be computed whole.
Features pad(const Features& input, const ConvolutionShape& shape) {
  Features padded{input.height + 2 * shape.padding,
                  input.width + 2 * shape.padding + kTilePixels * shape.stride, input.channels};
  for (int64_t y = 0; y < input.height; ++y) {
    std::copy_n(input.at(y, 0), input.width * input.channels,
                padded.at(y + shape.padding, shape.padding));
  }
  return padded;
}

}  // namespace

RectifiedConvolution::RectifiedConvolution(const ConvolutionShape& shape,
                                           std::span<const float> weight, std::vector<float> bias)
    : shape_(shape), weight_(weight.size()), bias_(std::move(bias)) {
  const int64_t taps = shape.kernel * shape.kernel;
  for (int64_t i = 0; i < std::ssize(weight); ++i) {
    const int64_t output = i / taps / shape.inputs;
    const int64_t input = i / taps % shape.inputs;
    const int64_t row = (output / kTileChannels * taps + i % taps) * shape.inputs + input;
    weight_[row * kTileChannels + output % kTileChannels] = weight[i];
  }
}

Features RectifiedConvolution::operator()(const Features& input) const {
  const auto side = [this](int64_t size) {
    return (size + 2 * shape_.padding - shape_.kernel) / shape_.stride + 1;
  };
  const Features padded = pad(input, shape_);
  const int64_t depth = shape_.kernel * shape_.kernel * shape_.inputs;
  Features output{side(input.height), side(input.width), shape_.outputs};
  parallel_for(output.height, worker_count(), [&](int64_t y, int /*worker*/) {
    for (int64_t c = 0; c < output.channels; c += kTileChannels) {
      for (int64_t x = 0; x < output.width; x += kTilePixels) {
        convolve_tile(shape_, padded.at(y * shape_.stride, x * shape_.stride),
                      padded.width * padded.channels, &weight_[c * depth], &bias_[c],
                      std::min<int64_t>(kTilePixels, output.width - x), output.at(y, x) + c);
      }
    }
  });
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
