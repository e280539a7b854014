#pragma once

#include "models/components.h"
#include "models/vae/kl.h"

namespace linocut {

class KlDecoder final : public Autoencoder {
 public:
  KlDecoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int latent_channels() const override { return space_.channels() * space_.fold() * space_.fold(); }
  int enlargement() const override { return space_.fold() << (stages_.size() - 1); }
  bool offers_f32() const override { return true; }
  Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                int strips) const override;

 private:
  struct Stage {
    std::vector<vae::Resnet> resnets;
    Layer upsampler;  // not in the last stage
  };

  Buffer upload(Context& context, std::span<const float> latent, Grid grid) const;
  Buffer run_stages(Context& context, size_t first, size_t end, Buffer x, Grid& grid,
                    vae::Strip* strip) const;

  kl::Space space_;
  Layer post_quant_;  // optional
  Layer conv_in_;
  vae::Middle middle_;
  std::vector<Stage> stages_;
  vae::Norm norm_out_;
  Layer conv_out_;
};

}  // namespace linocut
