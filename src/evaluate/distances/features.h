#pragma once

#include <vector>

#include "ops/backend.h"

// The layers of a small convolutional network, on the host.
namespace linocut {

struct Features {
  int64_t height;
  int64_t width;
  int64_t channels;
  std::vector<float> values = std::vector<float>(height * width * channels);

  float* at(int64_t y, int64_t x) { return &values[(y * width + x) * channels]; }
  const float* at(int64_t y, int64_t x) const { return &values[(y * width + x) * channels]; }
};

struct ConvolutionShape {
  int64_t inputs;
  int64_t outputs;
  int64_t kernel;
  int64_t stride;
  int64_t padding;
};

// A convolution with zero padding, then a ReLU.
struct RectifiedConvolution {
  ConvolutionShape shape;
  std::vector<float> weight;  // [outputs, inputs, kernel, kernel]
  std::vector<float> bias;

  Features operator()(Backend& cpu, const Features& input) const;
};

// Over 3x3 windows, with a stride of 2 and no padding.
Features max_pool(const Features& input);

}  // namespace linocut
