#pragma once

#include "models/layers.h"
#include "models/model.h"
#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::qwen_image {

struct Block {
  QkvLayer qkv;
  Layer out, gate_up, down;
};

struct Weights {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int width;
  int latent_channels;
  int text_width;
  float eps;
  RotaryAxes axes;  // sequence, row, column

  TimeEmbedder time;
  Layer modulation;  // one for all blocks
  Layer image_in;
  Tensor text_gain;
  Layer text_in, text_out;
  std::vector<Block> blocks;
  Layer final_modulation, final_linear;
};

// A single stream of text and then image. Text sees only the text before it, and never the time,
// so its keys and values are computed once.
class Transformer final : public Denoiser {
 public:
  using Weights = qwen_image::Weights;

  Transformer(Context& context, const Weights& weights, std::span<const Buffer> prompts, Grid grid,
              const Schedule& schedule);

  void predict(Context& context, int step, int prompt, const Tensor& latent,
               const Tensor& velocity) const override;

 private:
  struct Prompt {
    RotaryTable rotary;          // of the image, then the text
    std::vector<Buffer> prefix;  // the text's heads in each block
  };

  Prompt read_prefix(Context& context, const Tensor& encoded, Grid grid, int last_row) const;
  op::RowPass before_attention(const Tensor& x, int step) const;
  void after_attention(Context& context, const Block& block, int step, Buffer mixed,
                       const Tensor& x) const;

  const Weights& weights_;
  // Both have a row for each step, and then one at time 0, which is the text's.
  Modulation modulation_;
  Modulation final_gains_;
  std::vector<Prompt> prompts_;
};

}  // namespace linocut::qwen_image
