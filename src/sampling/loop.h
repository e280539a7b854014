#pragma once

#include "models/model.h"
#include "sampling/plan.h"

namespace linocut {

// Between a latent of [channels, height, width] on the host and FP32 patches on the device.
Buffer upload_patches(Context& context, const LatentLayout& layout, std::span<const float> latent);
std::vector<float> download_patches(Context& context, const LatentLayout& layout,
                                    const Tensor& patches);

// A transformer, ready for one image.
struct Predictor {
  Predictor(Context& context, const Model& model, const Conditions& given)
      : denoiser(model.the<Transformer>().prepare(context, given)),
        depth(model.the<Transformer>().depth) {}

  void predict(Context& context, Pass pass, const Tensor& latent, const Tensor& velocity) const;

  std::unique_ptr<Denoiser> denoiser;
  int depth;
  std::vector<int> negative_skips;  // blocks that the second prompt's pass leaves out
};

// Carries the patches of noise to those of an image.
Buffer follow(Context& context, const Plan& plan, const Predictor& predictor, Buffer noise);

}  // namespace linocut
