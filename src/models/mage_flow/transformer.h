#pragma once

#include "models/layers.h"
#include "models/model.h"
#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::mage_flow {

// One stream's half of a block.
struct Stream {
  QkvLayer qkv;
  Layer out, up, down;
};

struct Block {
  Stream image, text;  // the last block's text has only `qkv`, since nothing reads its result
};

struct Weights {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int width;
  int latent_channels;
  int text_width;
  RotaryAxes axes;  // sample, row, column

  TimeEmbedder time;
  Layer modulation;  // the image's and then the text's, for one block after another
  Layer image_in;
  Tensor text_gain;
  Layer text_in;
  std::vector<Block> blocks;
  Layer final_modulation, final_linear;
};

// Two streams with weights of their own, which meet in attention.
class Transformer final : public Denoiser {
 public:
  using Weights = mage_flow::Weights;

  Transformer(Context& context, const Weights& weights, std::span<const Buffer> prompts, Grid grid,
              const Schedule& schedule);

  void predict(Context& context, int step, int prompt, const Tensor& latent,
               const Tensor& velocity) const override;

 private:
  const Weights& weights_;
  Buffer time_;
  ShiftScaleGate modulation_;
  Modulation final_modulation_;
  RotaryTable rotary_;  // of the image, and then of one token that does not turn
  std::vector<Buffer> texts_;
};

}  // namespace linocut::mage_flow
