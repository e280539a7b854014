#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "checkpoint/weight_list.h"
#include "ops/context.h"

namespace linocut {

// The decoder of diffusers' AutoencoderKL.
class KlDecoder {
 public:
  KlDecoder(const Config& config, WeightList& list);

  int latent_channels() const { return latent_channels_; }
  int enlargement() const { return 1 << (stages_.size() - 1); }
  // From a latent of [channels, height, width], as the sampler leaves it, to FP32 RGB.
  Buffer decode(Context& context, std::span<const float> latent, Grid grid) const;

 private:
  struct Norm {
    Tensor gain, bias;
  };
  struct Resnet {
    Norm norm1, norm2;
    Layer conv1, conv2;
    Layer shortcut;  // only where the width changes
  };
  struct Attention {
    Norm norm;
    Layer queries_keys, values, out;
  };
  struct Stage {
    std::vector<Resnet> resnets;
    Layer upsampler;  // not in the last stage
  };

  static void declare(Norm& norm, const std::string& name, int width, WeightList& list);
  static void declare(Resnet& resnet, const std::string& name, int in, int out, WeightList& list);
  static void declare(Attention& attention, const std::string& name, int width, WeightList& list);

  void normalize(Context& context, const Norm& norm, const Tensor& x, const Tensor& out,
                 bool silu = true) const;
  Buffer run(Context& context, const Resnet& resnet, Buffer x, Grid grid) const;
  void attend(Context& context, const Attention& attention, const Tensor& x) const;

  int latent_channels_;
  int groups_;
  float scale_;
  float shift_;
  Layer post_quant_;  // optional
  Layer conv_in_;
  Resnet middle_[2];
  std::optional<Attention> attention_;
  std::vector<Stage> stages_;
  Norm norm_out_;
  Layer conv_out_;
};

}  // namespace linocut
