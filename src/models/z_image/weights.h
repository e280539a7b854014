#pragma once

#include <array>

#include "models/layers.h"
#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::z_image {

constexpr int kPatch = 2;
// Both sequences are extended to a multiple of this with learned tokens, which attend as any other.
constexpr int kSequenceMultiple = 32;

struct TransformerConfig {
  explicit TransformerConfig(const Config& config);

  int width;
  int mlp_width;
  int latent_channels;
  int text_width;
  int layers;
  int refiner_layers;
  op::Heads heads;
  float eps;
  float time_scale;
  RotaryAxes axes;  // sequence, row, column
  std::vector<int> axis_lengths;
};

// The gains of a block's four norms, in the order of its modulation's outputs.
enum Gain : uint8_t { kAttentionIn, kAttentionOut, kMlpIn, kMlpOut, kGainCount };
using Gains = std::array<Tensor, kGainCount>;

struct Block {
  QkvLayer qkv;
  Layer out, gate_up, down;
  Gains gains;
};

struct Weights : TransformerConfig {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  TimeEmbedder time;
  Layer modulation;  // of every image block, one after another
  Layer patch_embedder;
  Tensor image_pad;
  Tensor text_gain;
  Layer text_embedder;
  Tensor text_pad;
  std::vector<Block> text_blocks;
  std::vector<Block> image_blocks;  // the noise refiners, then the joint layers
  Layer final_modulation, final_linear;
};

}  // namespace linocut::z_image
