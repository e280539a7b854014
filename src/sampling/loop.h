#pragma once

#include "models/model.h"
#include "sampling/plan.h"

namespace linocut {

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

struct Surroundings {
  int steps_before = 0, steps = 0;  // of the image, of which the plan may be a part
  std::function<void(const Tensor& patches)> draw_noise;
  // Optional. Gets each step's clean estimate, in BF16.
  std::function<void(int step, const Tensor& patches, const Fault& fault)> show;
  // Optional, in FP32: where `kept` is 1, the latent goes straight to the source's.
  Buffer source, kept;
};

// Carries the patches of noise to those of an image.
Buffer follow(Context& context, const Plan& plan, const Predictor& predictor, Buffer noise,
              const Surroundings& around);

}  // namespace linocut
