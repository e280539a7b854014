#pragma once

#include "models/components.h"
#include "models/qwen_image/wan.h"

namespace linocut::qwen_image {

class Decoder final : public Autoencoder {
 public:
  Decoder(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int latent_channels() const override { return statistics_.channels(); }
  bool has_alpha() const override { return conv_out_.bias.cols > 3; }
  int enlargement() const override { return 1 << (stages_.size() - 1); }
  Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                int strips) const override;

 private:
  struct Stage {
    std::vector<vae::Resnet> resnets;
    Layer upsampler;  // not in the last stage
    int phases = 0;   // of the shortcut
  };

  void declare_stages(const Config& config, const std::vector<int>& widths, WeightList& list);
  static Buffer run(Context& context, const Stage& stage, Buffer x, Grid& grid);

  Statistics statistics_;
  Layer post_quant_, conv_in_;
  vae::Middle middle_;
  std::vector<Stage> stages_;
  vae::Norm norm_out_;
  Layer conv_out_;
};

}  // namespace linocut::qwen_image
