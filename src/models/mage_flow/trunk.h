#pragma once

#include "models/modulation.h"

// What the two halves of Mage-VAE share.
namespace linocut::mage_flow {

constexpr float kVaeEps = 1e-6F;

// A depthwise convolution with attention over channels, and then an MLP.
struct ConvBlock {
  Layer in;
  Tensor filters, filter_bias;
  Layer channel_attention, out, up, down;

  void declare(WeightList& list, const std::string& name, int width);
  void run(Context& context, const Adaptation& mixing, const Adaptation& mlp, const Tensor& x,
           Grid grid) const;
};

// Such blocks, modulated by a time of 0.
class Trunk {
 public:
  void declare(WeightList& list, const std::string& name, int width, int depth);
  void run(Context& context, const Tensor& x, Grid grid) const;

 private:
  TimeEmbedder time_;
  Layer modulation_;  // of one block after another
  std::vector<ConvBlock> blocks_;
};

}  // namespace linocut::mage_flow
