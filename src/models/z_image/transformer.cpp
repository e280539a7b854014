#include "models/z_image/transformer.h"

#include <fmt/format.h>

#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::z_image {
namespace {

using op::Function;

constexpr int kPatch = 2;
// Both sequences are extended to a multiple of this with learned tokens, which attend as any other.
constexpr int kSequenceMultiple = 32;
constexpr int kTimeHidden = 1024;
// The reference fixes these, whatever norm_eps says.
constexpr float kHeadNormEps = 1e-5F;
constexpr float kFinalNormEps = 1e-6F;

// The gains of a block's four norms, in the order of its modulation's outputs.
enum Gain : uint8_t { kAttentionIn, kAttentionOut, kMlpIn, kMlpOut, kGainCount };
using Gains = std::array<Tensor, kGainCount>;

struct Block {
  QkvLayer qkv;
  Layer out, gate_up, down;
  Gains gains;
};

struct Weights final : Transformer {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);
  std::unique_ptr<Denoiser> prepare(Context& context, const Conditions& given) const override;
  void read(const Config& config);

  int mlp_width;
  int refiner_layers;
  op::Heads heads;
  float eps;
  float time_scale;
  RotaryAxes axes;  // sequence, row, column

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

void declare(Block& block, const std::string& name, const Weights& config, bool attends_to_image,
             WeightList& list) {
  const std::string attention = name + "attention.";
  const std::string mlp = name + "feed_forward.";
  const int width = config.width;
  list.large_linear(block.qkv.layer, {attention + "to_q", attention + "to_k", attention + "to_v"},
                    {width, width, width}, width);
  list.mark_feeder(name + "attention_norm1");
  block.qkv.declare_heads(list, config.heads, attention + "norm_q", attention + "norm_k",
                          kHeadNormEps, attends_to_image);
  list.large_linear(block.out, {attention + "to_out.0"}, {width}, width);
  list.mark_feeder(attention + "to_v");
  list.large_linear(block.gate_up, {mlp + "w1", mlp + "w3"}, {config.mlp_width, config.mlp_width},
                    width);
  list.mark_feeder(name + "ffn_norm1");
  list.large_linear(block.down, {mlp + "w2"}, {width}, config.mlp_width);
  list.mark_feeder(mlp + "w3");
  list.vector(block.gains[kAttentionIn], name + "attention_norm1.weight", {width});
  list.vector(block.gains[kAttentionOut], name + "attention_norm2.weight", {width});
  list.vector(block.gains[kMlpIn], name + "ffn_norm1.weight", {width});
  list.vector(block.gains[kMlpOut], name + "ffn_norm2.weight", {width});
}

void Weights::read(const Config& config) {
  config.require("_class_name", R"("ZImageTransformer2DModel")");
  config.require("all_patch_size", "[2]");
  config.require("all_f_patch_size", "[1]");
  config.require("qk_norm", "true");
  config.require("siglip_feat_dim", "null");
  width = read_width(config, "dim", op::kMaxRowWidth / 8 * 3);
  mlp_width = static_cast<int>(width / 3.0 * 8);
  if (mlp_width % op::kWidthMultiple != 0) config.refuse("dim", "a multiple of 24");
  latent_channels = config.integer("in_channels", 4, 256);
  text_width = read_width(config, "cap_feat_dim");
  depth = config.integer("n_layers", 1, 1024);
  refiner_layers = config.integer("n_refiner_layers", 0, 1024);
  heads = read_heads(config, "n_heads", width);
  config.integer("n_kv_heads", heads.keys, heads.keys, heads.keys);
  eps = config.positive("norm_eps", 1e-5);
  time_scale = config.positive("t_scale", 1000);
  axes = read_rotary_axes(config, "axes_dims", heads.dim, config.positive("rope_theta", 256));
  const std::vector<int> axis_lengths = config.integers("axes_lens", 1, 1 << 20);
  if (axis_lengths.size() != 3 || axis_lengths[0] < kSequenceMultiple + 2) {
    config.refuse("axes_lens", "three lengths, the first at least 34");
  }
  // The image stands one past the text.
  longest_text = std::min(512, (axis_lengths[0] - 2) / kSequenceMultiple * kSequenceMultiple);
  largest = {axis_lengths[2], axis_lengths[1]};
  patch = kPatch;
}

std::optional<Config> Weights::infer(const Shapes& shapes, const Config& usual) {
  if (!shapes.has("cap_pad_token")) return {};
  const char* norm = "layers.0.attention_norm1.weight";
  const int64_t heads =
      shapes.ratio(norm, "layers.0.attention.norm_q.weight|layers.0.attention.q_norm.weight");
  return usual.resized(
      {{"dim", shapes.size(norm)},
       {"n_heads", heads},
       {"n_kv_heads", heads},
       {"n_layers", shapes.count("layers.{0}.attention_norm1.weight")},
       {"n_refiner_layers", shapes.count("noise_refiner.{0}.attention_norm1.weight")},
       {"in_channels",
        shapes.size("all_x_embedder.2-1.weight|x_embedder.weight", -1) / (kPatch * kPatch)},
       {"cap_feat_dim", shapes.size("cap_embedder.0.weight")}});
}

Weights::Weights(const Config& config, WeightList& list) {
  read(config);
  text_blocks.resize(refiner_layers);
  image_blocks.resize(refiner_layers + depth);
  const int time_width = std::min(width, 256);
  const int features = latent_channels * kPatch * kPatch;
  list.add_naming({{"to_q", "qkv"},
                   {"to_k", "qkv"},
                   {"to_v", "qkv"},
                   {"to_out.0", "out"},
                   {"norm_q", "q_norm"},
                   {"norm_k", "k_norm"},
                   {"all_x_embedder.2-1", "x_embedder"},
                   {"all_final_layer.2-1", "final_layer"}});
  list.ignore("norm_final.weight");
  time.declare(list, "t_embedder.mlp.0", "t_embedder.mlp.2", kTimeHidden, time_width);
  list.linear(patch_embedder, {"all_x_embedder.2-1"}, {width}, features);
  list.vector(image_pad, "x_pad_token", {1, width});
  list.vector(text_gain, "cap_embedder.0.weight", {text_width});
  list.linear(text_embedder, {"cap_embedder.1"}, {width}, text_width);
  list.vector(text_pad, "cap_pad_token", {1, width});
  for (int i = 0; i < refiner_layers; ++i) {
    declare(text_blocks[i], fmt::format("context_refiner.{}.", i), *this,
            /*attends_to_image=*/false, list);
  }
  WeightList::Names modulations;
  for (int i = 0; i < std::ssize(image_blocks); ++i) {
    const std::string name = i < refiner_layers ? fmt::format("noise_refiner.{}.", i)
                                                : fmt::format("layers.{}.", i - refiner_layers);
    declare(image_blocks[i], name, *this, /*attends_to_image=*/true, list);
    modulations.push_back(name + "adaLN_modulation.0");
  }
  list.linear(modulation, modulations, Shape(modulations.size(), kGainCount * width), time_width);
  list.linear(final_modulation, {"all_final_layer.2-1.adaLN_modulation.1"}, {width}, time_width);
  list.linear(final_linear, {"all_final_layer.2-1.linear"}, {features}, width);
}

// out = [layer(x), pad, pad, ...]
void embed_padded(Context& context, const Tensor& x, const Layer& layer, const Tensor& pad,
                  const Tensor& out) {
  const int64_t padding = out.rows - x.rows;
  linear_into(context, x, layer, out.slice_rows(0, x.rows));
  if (padding == 0) return;
  context.run(op::Map{.x = pad.repeat_row(padding), .out = out.slice_rows(x.rows, padding)});
}

// A single stream of image and then text, after a few blocks over each alone. Its own time is one
// minus sigma.
class Prepared final : public Denoiser {
 public:
  Prepared(Context& context, const Weights& weights, const Conditions& given)
      : weights_(weights),
        patches_(given.patches),
        image_rows_(round_up(patches_.cells(), kSequenceMultiple)) {
    std::vector<double> times;
    for (const double sigma : given.sigmas) times.push_back(1 - sigma);
    fold_modulation(context, times);
    for (const Buffer& encoded : given.prompts) prompts_.push_back(refine(context, encoded));
  }

  void embed(Context& context, const Tensor& latent, Pass& pass) const override {
    const auto& [rotary, text] = prompts_[pass.prompt];
    pass.x = context.make(image_rows_ + text.rows, weights_.width);
    Stream image{Buffer(pass.x.slice_rows(0, image_rows_))};
    embed_padded(context, map(context, latent, Function::kIdentity), weights_.patch_embedder,
                 weights_.image_pad, image.x);
    context.run(op::Map{.x = text, .out = pass.x.slice_rows(image_rows_, text.rows)});
    for (int i = 0; i < weights_.refiner_layers; ++i)
      run(context, weights_.image_blocks[i], gains_at(pass.sigma, i),
          rotary.of_tokens(0, image_rows_), image);
    context.run(image.through());
  }

  void block(Context& context, int index, Pass& pass) const override {
    index += weights_.refiner_layers;
    run(context, weights_.image_blocks[index], gains_at(pass.sigma, index),
        prompts_[pass.prompt].rotary.of_tokens(0, pass.x.rows), pass);
  }

  void head(Context& context, const Pass& pass, const Tensor& velocity) const override {
    const op::Norm norm{final_gains_.at(pass.sigma, 0), kFinalNormEps, /*centred=*/true};
    const Buffer y = input_for(context, weights_.final_linear, pass.through(norm));
    linear_into(context, y.slice_rows(0, velocity.rows), weights_.final_linear, velocity);
    context.run(op::WeightedSum{.out = velocity, .count = 1, .terms = {velocity}, .weights = {-1}});
  }

 private:
  struct Prompt {
    RotaryTable rotary;  // of the joint sequence: image, then text
    Buffer text;         // refined
  };

  // Folds each step's scales and gates into the gains of the norms that they follow.
  void fold_modulation(Context& context, std::span<const double> times) {
    const int width = weights_.width;
    const Buffer time = weights_.time.embed(context, times, weights_.time_scale);
    final_gains_ = {modulate(context, time, Function::kSilu, weights_.final_modulation), width};
    final_gains_.transform(context, 0, 1, Function::kOnePlus);

    block_gains_ = {modulate(context, time, Function::kIdentity, weights_.modulation), width};
    for (size_t i = 0; i < weights_.image_blocks.size() * kGainCount; ++i) {
      const size_t which = i % kGainCount;
      const bool gate = which == kAttentionOut || which == kMlpOut;
      const Tensor part = block_gains_.part(i);
      context.run(op::Map{part, gate ? Function::kTanh : Function::kOnePlus,
                          weights_.image_blocks[i / kGainCount].gains[which], part});
    }
  }

  Gains gains_at(int step, int block) const {
    Gains gains;
    for (int i = 0; i < kGainCount; ++i) gains[i] = block_gains_.at(step, block * kGainCount + i);
    return gains;
  }

  // Text row i stands at (i + 1, 0, 0), patches at (text rows + 1, row, column), and the image's
  // padding at the origin.
  RotaryTable make_rotary(Context& context, int text_rows) const {
    const auto position = [&](int token) -> RotaryTable::Position {
      if (token >= image_rows_) return {token - image_rows_ + 1.0, 0, 0};
      if (token >= patches_.cells()) return {0, 0, 0};
      const int row = token / patches_.width;
      return {text_rows + 1.0, 1.0 * row, 1.0 * (token % patches_.width)};
    };
    return {context, weights_.axes, op::Pairing::kAdjacent, image_rows_ + text_rows, position};
  }

  Prompt refine(Context& context, const Tensor& encoded) const {
    const int rows = round_up(encoded.rows, kSequenceMultiple);
    Prompt prompt{make_rotary(context, rows), context.make(rows, weights_.width)};
    const op::RowPass norm{.x = encoded, .norm = {weights_.text_gain, weights_.eps}};
    embed_padded(context, input_for(context, weights_.text_embedder, norm), weights_.text_embedder,
                 weights_.text_pad, prompt.text);
    Stream stream{Buffer(static_cast<Tensor&>(prompt.text))};
    for (const Block& block : weights_.text_blocks)
      run(context, block, block.gains, prompt.rotary.of_tokens(image_rows_, rows), stream);
    context.run(stream.through());
    return prompt;
  }

  void run(Context& context, const Block& block, const Gains& gains, const op::Rotary& rotary,
           Stream& stream) const {
    const float eps = weights_.eps;
    Buffer y = input_for(context, block.qkv.layer, stream.through({gains[kAttentionIn], eps}));
    y = full_attention(context, std::move(y), block.qkv, rotary);
    stream.branch = project(context, std::move(y), block.out);
    stream.branch_norm = {gains[kAttentionOut], eps};

    y = input_for(context, block.gate_up, stream.through({gains[kMlpIn], eps}));
    y = gated_units(context, std::move(y), block.gate_up);
    stream.branch = project(context, std::move(y), block.down);
    stream.branch_norm = {gains[kMlpOut], eps};
  }

  const Weights& weights_;
  Grid patches_;
  int64_t image_rows_;  // with padding
  Modulation block_gains_;
  Modulation final_gains_;
  std::vector<Prompt> prompts_;
};

std::unique_ptr<Denoiser> Weights::prepare(Context& context, const Conditions& given) const {
  return std::make_unique<Prepared>(context, *this, given);
}

}  // namespace

Part transformer() {
  return part<Weights>(R"({"dim": 3840, "n_heads": 30, "n_layers": 30, "n_refiner_layers": 2,
          "in_channels": 16, "cap_feat_dim": 2560, "axes_dims": [32, 48, 48],
          "axes_lens": [1536, 512, 512]})");
}

}  // namespace linocut::z_image
