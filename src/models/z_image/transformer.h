#pragma once

#include "models/model.h"
#include "models/z_image/weights.h"

namespace linocut::z_image {

// The single-stream transformer, prepared for some prompts, one size and one schedule.
class Transformer final : public Denoiser {
 public:
  using Weights = z_image::Weights;

  Transformer(Context& context, const Weights& weights, std::span<const Buffer> prompts,
              Grid patches, const Schedule& schedule);

  void predict(Context& context, int step, int prompt, const Tensor& latent,
               const Tensor& velocity) const override;

 private:
  struct Prompt {
    RotaryTable rotary;  // of the joint sequence: image, then text
    Buffer text;         // refined
  };

  // The residual stream. A block's last branch joins it in the next block's first pass.
  struct Stream {
    Tensor x;
    op::Rotary rotary;
    Buffer branch;
    op::Norm branch_norm;

    op::RowPass pass(const op::Norm& norm = {}) const { return {x, {branch, branch_norm}, norm}; }
  };

  void fold_modulation(Context& context, std::span<const float> times);
  RotaryTable make_rotary(Context& context, int text_rows) const;
  Prompt refine(Context& context, const Tensor& encoded) const;

  Gains gains_at(int step, int block) const;
  void run(Context& context, const Block& block, const Gains& gains, Stream& stream) const;

  const Weights& weights_;
  Grid patches_;
  int64_t image_rows_;  // with padding
  Modulation block_gains_;
  Modulation final_gains_;
  std::vector<Prompt> prompts_;
};

}  // namespace linocut::z_image
