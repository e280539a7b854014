#pragma once

#include "models/layers.h"
#include "models/model.h"
#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::moss_image {

struct Block {
  Tensor attention_gain, mlp_gain;
  QkvLayer qkv;
  Layer out, up_gate, down;
};

struct Weights {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int width;
  int latent_channels;
  int text_width;
  RotaryAxes axes;  // sequence, row, column

  TimeEmbedder time;
  Layer modulation;  // one for all blocks
  Layer image_in, text_in;
  std::vector<Block> text_blocks;
  std::vector<Block> blocks;
  Layer final_modulation;
  Tensor final_gain;
  Layer final_linear;
};

// A single stream of image and then text, after two blocks over the text alone.
class Transformer final : public Denoiser {
 public:
  using Weights = moss_image::Weights;

  Transformer(Context& context, const Weights& weights, std::span<const Buffer> prompts, Grid grid,
              const Schedule& schedule);

  void predict(Context& context, int step, int prompt, const Tensor& latent,
               const Tensor& velocity) const override;

 private:
  struct Prompt {
    RotaryTable rotary;
    Buffer text;
  };

  void fold_modulation(Context& context, std::span<const float> times);
  Prompt refine(Context& context, const Tensor& encoded, Grid grid) const;
  Adaptation around(int step, int block, int branch) const;

  const Weights& weights_;
  std::vector<int> negative_skips_;
  Modulation shared_;  // shift, scale and gate of each branch
  Modulation gains_;   // each norm's, times its scale
  Modulation final_;   // shift and gain
  std::vector<Prompt> prompts_;
};

}  // namespace linocut::moss_image
