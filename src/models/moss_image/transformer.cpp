#include "models/moss_image/transformer.h"

#include <fmt/format.h>

#include <algorithm>

namespace linocut::moss_image {
namespace {

using op::Function;

constexpr float kEps = 1e-6F;
constexpr int kTextBlocks = 2;

enum Branch : uint8_t { kAttention, kMlp };
constexpr int kBranches = 2;
enum Part : uint8_t { kShift, kScale, kGate, kParts };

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

}  // namespace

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
  blocks.resize(config.integer("num_layers", 1, 1024));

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

Transformer::Transformer(Context& context, const Weights& weights, std::span<const Buffer> prompts,
                         Grid grid, const Schedule& schedule)
    : weights_(weights), negative_skips_(schedule.negative_skips) {
  fold_modulation(context, std::span(schedule.times).first(schedule.steps()));
  for (const Buffer& encoded : prompts) prompts_.push_back(refine(context, encoded, grid));
}

// Folds each step's scales into the gains of the norms that they follow.
void Transformer::fold_modulation(Context& context, std::span<const float> times) {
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

Adaptation Transformer::around(int step, int block, int branch) const {
  return {{.gain = gains_.at(step, block * kBranches + branch),
           .eps = kEps,
           .bias = shared_.at(step, branch * kParts + kShift)},
          shared_.at(step, branch * kParts + kGate)};
}

// Text row i stands at (i, 0, 0), and the image just after the text, about its exact centre.
Transformer::Prompt Transformer::refine(Context& context, const Tensor& encoded, Grid grid) const {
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

void Transformer::predict(Context& context, int step, int prompt, const Tensor& latent,
                          const Tensor& velocity) const {
  const auto& [rotary, text] = prompts_[prompt];
  const Buffer x = context.make(latent.rows + text.rows, weights_.width);
  const Tensor image = x.slice_rows(0, latent.rows);
  linear_into(context, map(context, latent, Function::kIdentity), weights_.image_in, image);
  context.run(op::Map{.x = text, .out = x.slice_rows(image.rows, text.rows)});
  for (int i = 0; i < std::ssize(weights_.blocks); ++i) {
    if (prompt > 0 && std::ranges::count(negative_skips_, i) > 0) continue;
    run(context, weights_.blocks[i], around(step, i, kAttention), around(step, i, kMlp), x,
        rotary.of_tokens(0, x.rows));
  }
  const op::Norm norm{
      .gain = final_.at(step, kScale), .eps = kEps, .bias = final_.at(step, kShift)};
  linear_into(context, input_for(context, weights_.final_linear, {.x = image, .norm = norm}),
              weights_.final_linear, velocity);
}

}  // namespace linocut::moss_image
