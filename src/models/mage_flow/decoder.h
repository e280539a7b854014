#pragma once

#include "models/components.h"
#include "models/mage_flow/pixel_network.h"
#include "models/mage_flow/trunk.h"
#include "models/vae/blocks.h"

namespace linocut::mage_flow {

// Mage-VAE's decoder: a denoiser, run once at time 0 on a black image, with the latent as its
// condition.
class Decoder final : public Autoencoder {
 public:
  Decoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int latent_channels() const override { return channels_; }
  int enlargement() const override { return PixelNetwork::kCellSide; }
  Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                int strips) const override;

 private:
  void declare_condition(WeightList& list);
  Buffer read_condition(Context& context, std::span<const float> latent, Grid grid) const;

  int channels_;
  int width_;
  Layer conv_in_;
  vae::Resnet resnets_[3];
  vae::Attention attentions_[2];
  vae::Norm norm_out_;
  Layer conv_out_;

  Layer embedder_;
  Trunk trunk_;
  PixelNetwork pixels_;
};

}  // namespace linocut::mage_flow
