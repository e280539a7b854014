#pragma once

#include "models/components.h"
#include "models/vae/blocks.h"

namespace linocut::vae {

// A convolutional encoder. Its owner declares the weights.
struct Descent {
  struct Stage {
    std::vector<Resnet> resnets;
    Layer downsampler;  // not in the last stage
    int phases = 0;     // of op::Condense, where a shortcut goes round the stage
  };

  int colours = 3;
  Layer conv_in;
  std::vector<Stage> stages;
  Middle middle;
  Norm norm_out;
  Layer conv_out;
  Layer quant;  // optional

  // For each cell, its means and then the logarithms of their variances.
  std::vector<float> run(Context& context, const Image& image, int strips) const;
};

// From such rows, through scaled(channel, mean).
Posterior means_of(const std::vector<float>& moments, int channels, auto scaled) {
  const int64_t cells = moments.size() / (2 * channels);
  Posterior found{std::vector<float>(cells * channels)};
  for (int64_t cell = 0; cell < cells; ++cell) {
    for (int channel = 0; channel < channels; ++channel)
      found.mean[channel * cells + cell] = scaled(channel, moments[cell * 2 * channels + channel]);
  }
  return found;
}

}  // namespace linocut::vae
