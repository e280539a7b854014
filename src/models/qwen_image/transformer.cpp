#include "models/qwen_image/transformer.h"

#include <fmt/format.h>

#include "hash/digest.h"
#include "models/modulation.h"
#include "models/prefix.h"
#include "models/rotary.h"

namespace linocut::qwen_image {
namespace {

using op::Function;

enum Piece : uint8_t { kAttentionScale, kAttentionGate, kMlpScale, kMlpGate, kParts };

struct Block {
  QkvLayer qkv;
  Layer out, gate_up, down;
};

struct Weights final : Transformer {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);
  std::unique_ptr<Denoiser> prepare(Context& context, const Conditions& given) const override;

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

std::optional<Config> Weights::infer(const Shapes& shapes, const Config& usual) {
  if (!shapes.has("txt_in.text_norm.weight")) return {};
  const char* head = "transformer_blocks.0.attn.norm_q.weight";
  const int64_t mlp_width = shapes.size("transformer_blocks.0.img_mlp.out.weight", -1);
  return usual.resized(
      {{"num_attention_heads", shapes.ratio("img_in.weight", head)},
       {"attention_head_dim", shapes.size(head)},
       {"num_layers", shapes.count("transformer_blocks.{0}.attn.norm_q.weight")},
       {"mlp_ratio", mlp_width / std::max<int64_t>(shapes.size("img_in.weight"), 1)},
       {"in_channels", shapes.size("img_in.weight", -1)},
       {"out_channels", shapes.size("proj_out.weight")},
       {"context_in_dim", shapes.size("txt_in.text_norm.weight")}});
}

Weights::Weights(const Config& config, WeightList& list) {
  config.require("_class_name", R"("QwenImage21Transformer2DModel")");
  config.require("patch_size", "1");
  config.require("causal_condition", "true");
  const int dim = read_width(config, "attention_head_dim", op::kHeadDim, 128);
  const int count = config.integer("num_attention_heads", 1, op::kMaxRowWidth / dim, 32);
  width = count * dim;
  const int mlp_width = width * config.integer("mlp_ratio", 1, op::kMaxRowWidth / width, 3);
  latent_channels = config.integer("in_channels", 4, 256, 64);
  config.integer("out_channels", latent_channels, latent_channels, latent_channels);
  text_width = read_width(config, "context_in_dim", op::kMaxRowWidth, 4096);
  eps = config.positive("eps", 1e-6);
  axes = read_rotary_axes(config, "axes_dims_rope", dim, 1e4);
  depth = config.integer("num_layers", 1, 1024, 32);
  blocks.resize(depth);
  // The reference's rotary table reaches from -1024 to 8191.
  largest = {2048, 2048};
  longest_text = 8191;

  list.add_naming({{"img_mlp.gate_layer", "img_mlp.gate_up"}, {"img_mlp.proj", "img_mlp.gate_up"}});
  time.declare(list, "time_text_embed.timestep_embedder.linear_1",
               "time_text_embed.timestep_embedder.linear_2", width, width, Bias::kNo);
  list.linear(modulation, {"modulation.1"}, {kParts * width}, width, Bias::kNo);
  list.linear(image_in, {"img_in"}, {width}, latent_channels, Bias::kNo);
  list.vector(text_gain, "txt_in.text_norm.weight", {text_width}, /*addend=*/1);
  list.linear(text_in, {"txt_in.in_layer"}, {width}, text_width, Bias::kNo);
  list.linear(text_out, {"txt_in.out_layer"}, {width}, width, Bias::kNo);
  for (size_t i = 0; i < blocks.size(); ++i) {
    Block& block = blocks[i];
    const std::string attention = fmt::format("transformer_blocks.{}.attn.", i);
    const std::string mlp = fmt::format("transformer_blocks.{}.img_mlp.", i);
    list.large_linear(block.qkv.layer, {attention + "to_q", attention + "to_k", attention + "to_v"},
                      {width, width, width}, width);
    block.qkv.declare_heads(list, {count, count, dim}, attention + "norm_q", attention + "norm_k",
                            eps, /*packable=*/true);
    list.large_linear(block.out, {attention + "to_out.0"}, {width}, width);
    list.mark_feeder(attention + "to_v");
    list.large_linear(block.gate_up, {mlp + "gate_layer", mlp + "proj"}, {mlp_width, mlp_width},
                      width);
    list.large_linear(block.down, {mlp + "out"}, {width}, mlp_width);
    list.mark_feeder(mlp + "proj");
  }
  list.linear(final_modulation, {"norm_out.linear"}, {width}, width, Bias::kNo);
  list.linear(final_linear, {"proj_out"}, {latent_channels}, width, Bias::kNo);
}

// What comes before the instruction: runs of text, each followed by a reference.
struct Opening {
  struct Run {
    int first, rows;
    const Reference* reference;  // null for text
  };

  explicit Opening(std::span<const Reference> references) {
    for (const Reference& reference : references) {
      runs.push_back({rows(), reference.text_before - text_rows});
      for (; text_rows < reference.text_before; ++text_rows, ++next)
        positions.push_back({1.0 * next, 1.0 * next, 1.0 * next});
      runs.push_back({rows(), static_cast<int>(reference.patches.rows), &reference});
      for (int cell = 0; cell < reference.patches.rows; ++cell)
        positions.push_back(centred_position(next, reference.grid, cell));
      next += std::max(reference.grid.width, reference.grid.height);
    }
  }

  int rows() const { return positions.size(); }

  std::vector<Run> runs;
  std::vector<RotaryTable::Position> positions;
  int text_rows = 0;
  int next = 0;  // the position after it
};

// A single stream of text, references and then the image. All before the image sees only what comes
// before it, and never the time, so its keys and values are computed once.
class Prepared final : public Denoiser {
 public:
  Prepared(Context& context, const Weights& weights, const Conditions& given)
      : weights_(weights), time_zero_(given.sigmas.size()), opening_(weights.depth) {
    std::vector<double> times(given.sigmas.begin(), given.sigmas.end());
    times.push_back(0);
    const Buffer time = weights.time.embed(context, times, 1000);
    modulation_ = {modulate(context, time, Function::kSilu, weights.modulation), weights.width};
    modulation_.transform(context, kAttentionScale, 2, Function::kOnePlus);
    modulation_.transform(context, kAttentionGate, 2, Function::kTanh);
    final_gains_ = {modulate(context, time, Function::kSilu, weights.final_modulation),
                    weights.width};
    final_gains_.transform(context, 0, 1, Function::kOnePlus);
    const Opening opening(given.references);
    if (opening.rows() > 0)
      keep_opening(context, opening, given.prompts[0].slice_rows(0, opening.text_rows));
    for (const Buffer& encoded : given.prompts) {
      prompts_.push_back(read_text(
          context, encoded.slice_rows(opening.text_rows, encoded.rows - opening.text_rows),
          opening.next, given.patches));
    }
  }

  void embed(Context& context, const Tensor& latent, Pass& pass) const override {
    pass.x = project(context, map(context, latent, Function::kIdentity), weights_.image_in);
  }

  void block(Context& context, int index, Pass& pass) const override {
    const auto& [rotary, heads] = prompts_[pass.prompt];
    const Block& block = weights_.blocks[index];
    Buffer y = input_for(context, block.qkv.layer, before_attention(pass.x, pass.sigma));
    y = full_attention(context, std::move(y), block.qkv, rotary.of_tokens(0, pass.x.rows),
                       {.qkv = heads[index], .prefix = opening_[index]});
    after_attention(context, block, pass.sigma, std::move(y), pass.x);
  }

  void head(Context& context, const Pass& pass, const Tensor& velocity) const override {
    const op::Norm norm{final_gains_.at(pass.sigma, 0), weights_.eps, /*centred=*/true};
    linear_into(context, input_for(context, weights_.final_linear, pass.through(norm)),
                weights_.final_linear, velocity);
  }

 private:
  struct Prompt {
    RotaryTable rotary;         // of the image, then the text
    std::vector<Buffer> heads;  // the text's, in each block
  };

  op::RowPass before_attention(const Tensor& x, int step) const {
    return {.x = x,
            .norm = {modulation_.at(step, kAttentionScale), weights_.eps, /*centred=*/true}};
  }

  void after_attention(Context& context, const Block& block, int step, Buffer mixed,
                       const Tensor& x) const {
    add_projection(context, std::move(mixed), block.out, x, modulation_.at(step, kAttentionGate));
    const op::Norm norm{modulation_.at(step, kMlpScale), weights_.eps, /*centred=*/true};
    Buffer y = input_for(context, block.gate_up, {.x = x, .norm = norm});
    y = gated_units(context, std::move(y), block.gate_up);
    add_projection(context, std::move(y), block.down, x, modulation_.at(step, kMlpGate));
  }

  Buffer embed_text(Context& context, const Tensor& encoded) const {
    Buffer x = input_for(context, weights_.text_in,
                         {.x = encoded, .norm = {weights_.text_gain, weights_.eps}});
    x = linear(context, std::move(x), weights_.text_in, DType::kBf16, /*gelu=*/true);
    return project(context, std::move(x), weights_.text_out);
  }

  // Both prompts share it, and so does the next request if it has all the same inputs.
  void keep_opening(Context& context, const Opening& opening, const Tensor& text) {
    const auto digest_of = [&](const Tensor& values) {
      return to_hex(
          xxh3_of(std::as_bytes(std::span<const float>(context.download_floats(values))), 0));
    };
    std::string key = digest_of(text) + digest_of(modulation_.at(time_zero_, kAttentionScale));
    for (const auto& [first, rows, reference] : opening.runs)
      key += reference != nullptr
                 ? fmt::format("{} {} {};", first, reference->grid.width, reference->digest)
                 : "";
    std::vector<PrefixRoom> rooms;
    int64_t bytes = 0;
    for (const Block& block : weights_.blocks) {
      bytes += rooms.emplace_back(opening.rows(), block.qkv.heads, context.packs(block.qkv.layer))
                   .bytes();
      key += context.packs(block.qkv.layer) ? '8' : '6';
    }
    auto [memory, filled] = context.keep(bytes, key);
    for (size_t i = 0; i < rooms.size(); ++i) {
      opening_[i] = rooms[i].at(memory);
      if (memory != nullptr) memory += rooms[i].bytes();
    }
    if (!filled) read_opening(context, opening, text);
  }

  Buffer embed_opening(Context& context, const Opening& opening, const Tensor& encoded) const {
    Buffer x = context.make(opening.rows(), weights_.width);
    const Buffer text = embed_text(context, encoded);
    for (int taken = 0; const auto& [first, rows, reference] : opening.runs) {
      if (reference != nullptr) {
        linear_into(context, map(context, reference->patches, Function::kIdentity),
                    weights_.image_in, x.slice_rows(first, rows));
      } else {
        context.run(op::Map{.x = text.slice_rows(std::exchange(taken, taken + rows), rows),
                            .out = x.slice_rows(first, rows)});
      }
    }
    return x;
  }

  // A reference sees the whole of itself.
  void read_opening(Context& context, const Opening& opening, const Tensor& encoded) const {
    const RotaryTable rotary(context, weights_.axes, op::Pairing::kAdjacent, opening.rows(),
                             [&](int row) { return opening.positions[row]; });
    const Buffer x = embed_opening(context, opening, encoded);
    for (int index = 0; index < weights_.depth; ++index) {
      context.progress("read references", index, weights_.depth - 1);
      const Block& block = weights_.blocks[index];
      Buffer y = input_for(context, block.qkv.layer, before_attention(x, time_zero_));
      y = project_heads(context, std::move(y), block.qkv, rotary.of_tokens(0, x.rows));
      const Tensor earlier = keys_and_values(y, block.qkv.heads);
      store_prefix(context, earlier, opening_[index]);
      if (index + 1 == weights_.depth) break;
      Buffer mixed = context.make(x.rows, x.cols);
      for (const auto& [first, rows, reference] : opening.runs) {
        context.run(op::Attention{y.slice_rows(first, rows),
                                  block.qkv.heads,
                                  /*causal=*/reference == nullptr,
                                  mixed.slice_rows(first, rows),
                                  false,
                                  {earlier.slice_rows(0, first)}});
      }
      y.release();
      after_attention(context, block, time_zero_, std::move(mixed), x);
    }
  }

  // Text stands at (i, i, i), and the image just after it, centred.
  Prompt read_text(Context& context, const Tensor& encoded, int first, Grid grid) const {
    const int cells = grid.cells();
    const auto position = [&](int token) {
      const double i = first + token - cells;
      return token < cells ? centred_position(first + encoded.rows, grid, token)
                           : RotaryTable::Position{i, i, i};
    };
    Prompt prompt{{context, weights_.axes, op::Pairing::kAdjacent, cells + encoded.rows, position}};
    const op::Rotary rotary = prompt.rotary.of_tokens(cells, encoded.rows);
    const Buffer x = embed_text(context, encoded);
    for (int index = 0; index < weights_.depth; ++index) {
      const Block& block = weights_.blocks[index];
      const op::Prefix& prefix = opening_[index];
      Buffer y = input_for(context, block.qkv.layer, before_attention(x, time_zero_));
      prompt.heads.push_back(project_heads(context, Buffer(Tensor(y)), block.qkv, rotary));
      if (index + 1 == weights_.depth) break;
      y = prefix.is_packed()
              ? full_attention(context, std::move(y), block.qkv, rotary, {.prefix = prefix},
                               /*causal=*/true)
              : causal_attention(context, prompt.heads.back(), block.qkv.heads, prefix);
      after_attention(context, block, time_zero_, std::move(y), x);
    }
    return prompt;
  }

  const Weights& weights_;
  // Both modulations have a row for each step, and then this one, for all before the image.
  int time_zero_;
  Modulation modulation_;
  Modulation final_gains_;
  std::vector<op::Prefix> opening_;  // in each block
  std::vector<Prompt> prompts_;
};

std::unique_ptr<Denoiser> Weights::prepare(Context& context, const Conditions& given) const {
  return std::make_unique<Prepared>(context, *this, given);
}

}  // namespace

Part transformer() {
  return part<Weights>(R"({"num_attention_heads": 32, "axes_dims_rope": [16, 56, 56]})");
}

}  // namespace linocut::qwen_image
