#pragma once

#include "models/components.h"
#include "models/vae/blocks.h"

namespace linocut {

// The decoder of diffusers' AutoencoderKL and AutoencoderKLFlux2. The second takes a latent that
// is folded into squares of four pixels, with a mean and a variance for each channel.
class KlDecoder final : public Autoencoder {
 public:
  KlDecoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int latent_channels() const override { return channels_ * fold_ * fold_; }
  int enlargement() const override { return fold_ << (stages_.size() - 1); }
  bool offers_f32() const override { return true; }
  Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                int strips) const override;

 private:
  struct Stage {
    std::vector<vae::Resnet> resnets;
    Layer upsampler;  // not in the last stage
  };

  void declare_statistics(const Config& config, WeightList& list);
  void declare_middle(const Config& config, int width, int groups, WeightList& list);
  Buffer upload(Context& context, std::span<const float> latent, Grid grid) const;
  Buffer run_stages(Context& context, size_t first, size_t end, Buffer x, Grid& grid,
                    vae::Strip* strip) const;

  int channels_;
  int fold_ = 1;
  float scale_ = 1;
  float shift_ = 0;
  float variance_eps_ = 0;
  StoredTensor means_, variances_;
  Layer post_quant_;  // optional
  Layer conv_in_;
  vae::Resnet middle_[2];
  std::optional<vae::Attention> attention_;
  std::vector<Stage> stages_;
  vae::Norm norm_out_;
  Layer conv_out_;
};

}  // namespace linocut
