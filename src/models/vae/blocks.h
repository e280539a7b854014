#pragma once

#include "models/vae/strips.h"
#include "weights/weight_list.h"

// What autoencoders are made of. Each block computes in its input's type, on a whole image unless
// it is given a strip.
namespace linocut::vae {

// From [channels, height, width] on the host, with value(channel, x, y) giving each element.
Buffer upload_image(Context& context, DType type, Grid grid, int channels, auto value) {
  return context.upload(type, grid.cells(), channels, [&](int64_t pixel, std::span<float> to) {
    const int x = pixel % grid.width;
    const int y = pixel / grid.width;
    for (int channel = 0; channel < channels; ++channel) to[channel] = value(channel, x, y);
  });
}

Buffer convolve(Context& context, const Tensor& x, Grid grid, const Layer& layer,
                std::optional<DType> type = {});

// In place of a number of groups: an RMS norm over each pixel's channels.
constexpr int kByPixel = 0;

struct Norm {
  Tensor gain, bias;
  int groups = kByPixel;

  // `shape` is that of a gain by pixel, after its channels.
  void declare(WeightList& list, const std::string& name, int width, int group_count,
               Shape shape = {1, 1, 1});
  void run(Context& context, const Tensor& x, const Tensor& out, Strip* strip = nullptr,
           bool silu = true) const;
};

struct Resnet {
  static constexpr int kReach = 2;  // in pixels

  Norm norm1, norm2;
  Layer conv1, conv2;
  Layer shortcut;  // only where the width changes

  void declare(WeightList& list, const std::string& name, int in, int out, int groups);
  Buffer run(Context& context, Buffer x, Grid grid, Strip* strip = nullptr) const;
};

// How many rows of a smaller image decide these rows of an upsampling convolution's result.
constexpr int before_upsampling(int rows) { return ceil_div(rows + 1, 2); }

// One head of the full width. x += out(attention(norm(x)))
struct Attention {
  Norm norm;
  Layer qkv, out;

  // It sees the whole image, and for more strips keeps fewer scores at once.
  void run(Context& context, const Tensor& x, int strips) const;
  // Within separate square windows.
  void run(Context& context, const Tensor& x, Grid grid, int side) const;
};

// At the latent's size.
struct Middle {
  Resnet before, after;
  std::optional<Attention> attention;

  Buffer run(Context& context, Buffer x, Grid grid, int strips) const;
};

}  // namespace linocut::vae
