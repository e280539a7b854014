#include "models/moss_image/transformer.h"

#include <fmt/format.h>

#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::moss_image {
namespace {

using op::Function;

constexpr float kEps = 1e-6F;
constexpr int kTextBlocks = 2;

enum Branch : uint8_t { kAttention, kMlp };
constexpr int kBranches = 2;
enum Piece : uint8_t { kShift, kScale, kGate, kParts };

struct Block {
  Tensor attention_gain, mlp_gain;
  QkvLayer qkv;
  Layer out, up_gate, down;
};

struct Weights final : Transformer {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);
  std::unique_ptr<Denoiser> prepare(Context& context, const Conditions& given) const override;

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

// A head has four axes of equal width. Nothing moves along the first, which is a video's time.
RotaryAxes make_axes(int head_dim, double base) {
  const std::vector<float> bands = rotary_frequencies(head_dim / 4, base);
  std::vector<float> time_and_sequence(bands.size());
  time_and_sequence.insert(time_and_sequence.end(), bands.begin(), bands.end());
  return {time_and_sequence, bands, bands};
}

void declare_norms(Block& block, const std::string& name, const op::Heads& heads, bool packable,
                   WeightList& list) {
  block.qkv.declare_heads(list, heads, name + "q_norm", name + "k_norm", kEps, packable);
  list.vector(block.attention_gain, name + "norm1.weight", {heads.queries * heads.dim});
  list.vector(block.mlp_gain, name + "norm2.weight", {heads.queries * heads.dim});
}

void run(Context& context, const Block& block, const Adaptation& attention, const Adaptation& mlp,
         const Tensor& x, const op::Rotary& rotary) {
  Buffer y = input_for(context, block.qkv.layer, {.x = x, .norm = attention.norm});
  y = full_attention(context, std::move(y), block.qkv, rotary);
  add_projection(context, std::move(y), block.out, x, attention.gate);

  y = input_for(context, block.up_gate, {.x = x, .norm = mlp.norm});
  y = gated_units(context, std::move(y), block.up_gate, op::Gating::kBounded);
  add_projection(context, std::move(y), block.down, x, mlp.gate);
}

std::optional<Config> Weights::infer(const Shapes& shapes, const Config& usual) {
  if (!shapes.has("final_norm_video.weight") || !shapes.has("shared_block_modulation.weight"))
    return {};
  return usual.resized(
      {{"dim", shapes.size("final_norm_video.weight")},
       {"num_heads", shapes.ratio("final_norm_video.weight", "layers.0.q_norm.weight")},
       {"num_layers", shapes.count("layers.{0}.q_norm.weight")},
       {"ffn_dim", shapes.size("text_embedder.blocks.0.ffn_up.bias")},
       {"latent_channels", shapes.size("final_linear_video.weight")},
       {"text_dim", shapes.size("text_embedder.proj.weight", -1)}});
}

Weights::Weights(const Config& config, WeightList& list) : text_blocks(kTextBlocks) {
  config.require("_class_name", R"("MOSSImageTransformer")");
  config.require("freq_dim", "256");
  width = read_width(config, "dim");
  const int mlp_width = read_width(config, "ffn_dim");
  latent_channels = config.integer("latent_channels", 16, 1024);
  text_width = read_width(config, "text_dim");
  const op::Heads heads = read_heads(config, "num_heads", width);
  axes = make_axes(heads.dim, config.positive("rope_base", 1e4));
  depth = config.integer("num_layers", 1, 1024);
  blocks.resize(depth);
  longest_text = 4096;

  list.add_naming({{"proj.q.", "proj.qkv."}, {"proj.k.", "proj.qkv."}, {"proj.v.", "proj.qkv."}});
  time.declare(list, "time_embedding.0", "time_embedding.2", width, width);
  list.linear(modulation, {"shared_block_modulation"}, {kBranches * kParts * width}, width);
  list.linear(image_in, {"video_embedder"}, {width}, latent_channels);
  list.linear(text_in, {"text_embedder.proj"}, {width}, text_width);
  for (int i = 0; i < kTextBlocks; ++i) {
    Block& block = text_blocks[i];
    const std::string name = fmt::format("text_embedder.blocks.{}.", i);
    list.large_linear(block.qkv.layer, {name + "qkv"}, {3 * width}, width, Bias::kYes);
    declare_norms(block, name, heads, /*packable=*/false, list);
    list.large_linear(block.out, {name + "proj"}, {width}, width, Bias::kYes);
    list.large_linear(block.up_gate, {name + "ffn_up", name + "ffn_gate"}, {mlp_width, mlp_width},
                      width, Bias::kYes);
    list.large_linear(block.down, {name + "ffn_down"}, {width}, mlp_width, Bias::kYes);
  }
  for (size_t i = 0; i < blocks.size(); ++i) {
    Block& block = blocks[i];
    const std::string name = fmt::format("layers.{}.", i);
    const std::string layer = name + "proj.";
    list.large_linear(block.qkv.layer, {layer + "q", layer + "k", layer + "v"},
                      {width, width, width}, width);
    declare_norms(block, name, heads, /*packable=*/true, list);
    list.large_linear(block.out, {layer + "o"}, {width}, width);
    list.mark_feeder(layer + "v");
    list.large_linear(block.up_gate, {layer + "ffn_up_gate"}, {2 * mlp_width}, width);
    list.large_linear(block.down, {layer + "ffn_down"}, {width}, mlp_width);
  }
  list.linear(final_modulation, {"video_head_modulation"}, {2 * width}, width);
  list.vector(final_gain, "final_norm_video.weight", {width});
  list.linear(final_linear, {"final_linear_video"}, {latent_channels}, width, Bias::kNo);
  list.ignore("rope.bands");
}

// A single stream of image and then text, after two blocks over the text alone.
class Prepared final : public Denoiser {
 public:
  Prepared(Context& context, const Weights& weights, const Conditions& given) : weights_(weights) {
    fold_modulation(context, given.sigmas);
    for (const Buffer& encoded : given.prompts)
      prompts_.push_back(refine(context, encoded, given.patches));
  }

  void embed(Context& context, const Tensor& latent, Pass& pass) const override {
    const Tensor& text = prompts_[pass.prompt].text;
    pass.x = context.make(latent.rows + text.rows, weights_.width);
    linear_into(context, map(context, latent, Function::kIdentity), weights_.image_in,
                pass.x.slice_rows(0, latent.rows));
    context.run(op::Map{.x = text, .out = pass.x.slice_rows(latent.rows, text.rows)});
  }

  void block(Context& context, int index, Pass& pass) const override {
    run(context, weights_.blocks[index], around(pass.sigma, index, kAttention),
        around(pass.sigma, index, kMlp), pass.x,
        prompts_[pass.prompt].rotary.of_tokens(0, pass.x.rows));
  }

  void head(Context& context, const Pass& pass, const Tensor& velocity) const override {
    const op::RowPass norm{.x = pass.x.slice_rows(0, velocity.rows),
                           .norm = {.gain = final_.at(pass.sigma, kScale),
                                    .eps = kEps,
                                    .bias = final_.at(pass.sigma, kShift)}};
    linear_into(context, input_for(context, weights_.final_linear, norm), weights_.final_linear,
                velocity);
  }

 private:
  struct Prompt {
    RotaryTable rotary;
    Buffer text;
  };

  // Folds each step's scales into the gains of the norms that they follow.
  void fold_modulation(Context& context, std::span<const double> times) {
    const int width = weights_.width;
    const Buffer time = weights_.time.embed(context, times, 1000);
    final_ = {modulate(context, time, Function::kIdentity, weights_.final_modulation), width};
    context.run(
        op::Map{final_.part(kScale), Function::kOnePlus, weights_.final_gain, final_.part(kScale)});

    shared_ = {modulate(context, time, Function::kIdentity, weights_.modulation), width};
    const int norms = weights_.blocks.size() * kBranches;
    gains_ = {context.make(DType::kF32, time.rows, int64_t{norms} * width), width};
    for (int i = 0; i < norms; ++i) {
      const Block& block = weights_.blocks[i / kBranches];
      const int branch = i % kBranches;
      context.run(op::Map{shared_.part(branch * kParts + kScale), Function::kOnePlus,
                          branch == kMlp ? block.mlp_gain : block.attention_gain, gains_.part(i)});
    }
  }

  Adaptation around(int step, int block, int branch) const {
    return {{.gain = gains_.at(step, block * kBranches + branch),
             .eps = kEps,
             .bias = shared_.at(step, branch * kParts + kShift)},
            shared_.at(step, branch * kParts + kGate)};
  }

  // Text row i stands at (i, 0, 0), and the image just after the text, about its exact centre.
  Prompt refine(Context& context, const Tensor& encoded, Grid grid) const {
    const int cells = grid.cells();
    const auto position = [&](int token) -> RotaryTable::Position {
      if (token >= cells) return {1.0 * (token - cells), 0, 0};
      const int row = token / grid.width;
      return {1.0 * encoded.rows, row - (grid.height - 1) / 2.0,
              token % grid.width - (grid.width - 1) / 2.0};
    };
    Prompt prompt{{context, weights_.axes, op::Pairing::kHalves, cells + encoded.rows, position},
                  project(context, Buffer(encoded), weights_.text_in)};
    for (const Block& block : weights_.text_blocks) {
      run(context, block, {{block.attention_gain, kEps}}, {{block.mlp_gain, kEps}}, prompt.text,
          prompt.rotary.of_tokens(cells, encoded.rows));
    }
    return prompt;
  }

  const Weights& weights_;
  Modulation shared_;  // shift, scale and gate of each branch
  Modulation gains_;   // each norm's, times its scale
  Modulation final_;   // shift and gain
  std::vector<Prompt> prompts_;
};

std::unique_ptr<Denoiser> Weights::prepare(Context& context, const Conditions& given) const {
  return std::make_unique<Prepared>(context, *this, given);
}

}  // namespace

Part transformer() {
  return part<Weights>(R"({"dim": 3072, "ffn_dim": 8192, "latent_channels": 128, "num_heads": 24,
          "num_layers": 42, "text_dim": 4096})");
}

}  // namespace linocut::moss_image
