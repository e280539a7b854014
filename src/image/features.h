#pragma once

#include <cstdint>
#include <span>
#include <vector>

// The layers of a small convolutional network, on the host and without a back end.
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
  int64_t outputs;  // a multiple of 16
  int64_t kernel;
  int64_t stride;
  int64_t padding;
};

// A convolution with zero padding, then a ReLU.
class RectifiedConvolution {
 public:
  // `weight` is [outputs, inputs, kernel, kernel].
  RectifiedConvolution(const ConvolutionShape& shape, std::span<const float> weight,
                       std::vector<float> bias);

  Features operator()(const Features& input) const;

 private:
  ConvolutionShape shape_;
  std::vector<float> weight_;  // [outputs / 16, kernel, kernel, inputs, 16]
  std::vector<float> bias_;
};

// Over 3x3 windows, with a stride of 2 and no padding.
Features max_pool(const Features& input);

}  // namespace linocut
