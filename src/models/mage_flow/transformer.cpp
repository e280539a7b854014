#include "models/mage_flow/transformer.h"

#include <fmt/format.h>

#include "core/elements.h"
#include "models/modulation.h"
#include "models/rotary.h"

namespace linocut::mage_flow {
namespace {

using op::Function;

// One stream's half of a block.
struct Half {
  QkvLayer qkv;
  Layer out, up, down;
};

struct Block {
  Half image, text;  // the last block's text has only `qkv`, since nothing reads its result
};

struct Weights final : Transformer {
  Weights(const Config& config, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);
  std::unique_ptr<Denoiser> prepare(Context& context, const Conditions& given) const override;

  RotaryAxes axes;  // sample, row, column

  TimeEmbedder time;
  Layer modulation;  // the image's and then the text's, for one block after another
  Layer image_in;
  Tensor text_gain;
  Layer text_in;
  std::vector<Block> blocks;
  Layer final_modulation, final_linear;
};

constexpr float kEps = 1e-6F;
constexpr int kMlpRatio = 4;
constexpr int kFirstQwenTextWidth = 3584;

// The branches of a block, in the order of its modulation.
enum Branch : uint8_t { kImageAttention, kImageMlp, kTextAttention, kTextMlp, kBranches };

struct HalfNames {
  const char *query, *key, *value, *query_norm, *key_norm, *out, *mlp;
};
constexpr HalfNames kImageNames{"to_q", "to_k", "to_v", "norm_q", "norm_k", "to_out.0", "img_mlp."};
constexpr HalfNames kTextNames{"add_q_proj",   "add_k_proj", "add_v_proj", "norm_added_q",
                               "norm_added_k", "to_add_out", "txt_mlp."};

void declare(Half& stream, const std::string& block, const HalfNames& names, const op::Heads& heads,
             bool has_result, WeightList& list) {
  const std::string attention = block + "attn.";
  const int width = heads.queries * heads.dim;
  list.large_linear(stream.qkv.layer,
                    {attention + names.query, attention + names.key, attention + names.value},
                    {width, width, width}, width, Bias::kYes);
  stream.qkv.declare_heads(list, heads, attention + names.query_norm, attention + names.key_norm,
                           kEps, /*packable=*/&names == &kImageNames);
  if (!has_result) {
    list.ignore(attention + names.out + ".");
    list.ignore(block + names.mlp);
    return;
  }
  list.large_linear(stream.out, {attention + names.out}, {width}, width, Bias::kYes);
  list.large_linear(stream.up, {block + names.mlp + "net.0.proj"}, {kMlpRatio * width}, width,
                    Bias::kYes);
  list.large_linear(stream.down, {block + names.mlp + "net.2"}, {width}, kMlpRatio * width,
                    Bias::kYes);
}

// Training saw both the noise level and the frequencies in BF16, and exact ones draw worse.
Buffer embed_coarsely(Context& context, const TimeEmbedder& embedder,
                      std::span<const double> sigmas) {
  std::vector<double> times;
  for (const double sigma : sigmas) times.push_back(from_bf16(to_bf16(sigma)));
  return embedder.embed(context, times, 1000, /*coarse=*/true);
}

void after_attention(Context& context, const Half& stream, const Tensor& mixed,
                     const Tensor& attention_gate, const Adaptation& mlp, const Tensor& x) {
  add_projection(context, Buffer(mixed), stream.out, x, attention_gate);
  Buffer y = input_for(context, stream.up, {.x = x, .norm = mlp.norm});
  y = linear(context, std::move(y), stream.up, DType::kBf16, /*gelu=*/true);
  add_projection(context, std::move(y), stream.down, x, mlp.gate);
}

// An earlier family has the same tensors, and is told by its text width.
std::optional<Config> Weights::infer(const Shapes& shapes, const Config& usual) {
  const char* head = "transformer_blocks.0.attn.norm_added_q.weight";
  if (!shapes.has("txt_norm.weight") || !shapes.has(head) ||
      shapes.size("txt_norm.weight") == kFirstQwenTextWidth)
    return {};
  return usual.resized({{"hidden_size", shapes.size("img_in.weight")},
                        {"num_heads", shapes.ratio("img_in.weight", head)},
                        {"depth", shapes.count("transformer_blocks.{0}.attn.norm_q.weight")},
                        {"in_channels", shapes.size("img_in.weight", -1)},
                        {"out_channels", shapes.size("proj_out.weight")},
                        {"context_in_dim", shapes.size("txt_norm.weight")}});
}

Weights::Weights(const Config& config, WeightList& list) {
  config.require("_class_name", R"("MageFlow")");
  config.require("patch_size", "1");
  config.require("depth_single_blocks", "0");
  config.require("mlp_ratio", "4");
  config.require("theta", "10000");
  config.require("apply_text_rotary_emb", "false");
  width = read_width(config, "hidden_size", op::kMaxRowWidth / kMlpRatio);
  latent_channels = config.integer("in_channels", 16, 256);
  config.integer("out_channels", latent_channels, latent_channels, latent_channels);
  text_width = read_width(config, "context_in_dim");
  const op::Heads heads = read_heads(config, "num_heads", width);
  axes = read_rotary_axes(config, "axes_dim", heads.dim, 1e4);
  depth = config.integer("depth", 1, 1024);
  blocks.resize(depth);
  largest = {8192, 8192};
  longest_text = config.integer("txt_max_length", 1, 8192, 2048);

  time.declare(list, "time_text_embed.timestep_embedder.linear_1",
               "time_text_embed.timestep_embedder.linear_2", width, width);
  list.linear(image_in, {"img_in"}, {width}, latent_channels);
  list.vector(text_gain, "txt_norm.weight", {text_width});
  list.linear(text_in, {"txt_in"}, {width}, text_width);
  WeightList::Names modulations;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const std::string name = fmt::format("transformer_blocks.{}.", i);
    declare(blocks[i].image, name, kImageNames, heads, /*has_result=*/true, list);
    declare(blocks[i].text, name, kTextNames, heads, i + 1 < blocks.size(), list);
    modulations.insert(modulations.end(), {name + "img_mod.1", name + "txt_mod.1"});
  }
  list.linear(modulation, modulations,
              Shape(modulations.size(), 2 * ShiftScaleGate::kParts * width), width);
  list.linear(final_modulation, {"norm_out.linear"}, {2 * width}, width);
  list.linear(final_linear, {"proj_out"}, {latent_channels}, width);
}

// Two streams with weights of their own, which meet in attention.
class Prepared final : public Denoiser {
 public:
  // The image's stream is the result and then each reference, which the first axis counts.
  Prepared(Context& context, const Weights& weights, const Conditions& given)
      : weights_(weights),
        time_(embed_coarsely(context, weights.time, given.sigmas)),
        modulation_(context, modulate(context, time_, Function::kSilu, weights.modulation),
                    weights.width, kEps),
        final_modulation_(modulate(context, time_, Function::kSilu, weights.final_modulation),
                          weights.width),
        rotary_(context, weights.axes, op::Pairing::kAdjacent, rows_of(given) + 1,
                [&](int token) {
                  const int cells = given.patches.cells();
                  return token < rows_of(given)
                             ? centred_position(token / cells, given.patches, token % cells)
                             : RotaryTable::Position{};
                }),
        references_(given.references) {
    final_modulation_.transform(context, 0, 2, Function::kOnePlus);
    for (const Buffer& encoded : given.prompts) {
      const op::RowPass norm{.x = encoded, .norm = {weights.text_gain, kEps}};
      texts_.push_back(linear(context, input_for(context, weights.text_in, norm), weights.text_in));
    }
  }

  void embed(Context& context, const Tensor& latent, Pass& pass) const override {
    Buffer all = context.make(latent.rows * (1 + references_.size()), latent.cols);
    for (size_t i = 0; i <= references_.size(); ++i)
      context.run(op::Map{.x = i == 0 ? latent : references_[i - 1].patches,
                          .out = all.slice_rows(i * latent.rows, latent.rows)});
    pass.x = project(context, std::move(all), weights_.image_in);
    pass.text = map(context, texts_[pass.prompt], Function::kIdentity);
  }

  void block(Context& context, int index, Pass& pass) const override {
    const Block& block = weights_.blocks[index];
    const Tensor &image = pass.x, &text = pass.text;
    const bool text_goes_on = index + 1 < weights_.depth;
    const auto around = [&](Branch branch) {
      return modulation_.at(pass.sigma, index * kBranches + branch);
    };
    op::Rotary still = rotary_.of_tokens(image.rows, 1);
    still.positions = still.positions.repeat_row(text.rows);

    Buffer y =
        input_for(context, block.text.qkv.layer, {.x = text, .norm = around(kTextAttention).norm});
    const Buffer text_heads = project_heads(context, std::move(y), block.text.qkv, still);
    y = input_for(context, block.image.qkv.layer,
                  {.x = image, .norm = around(kImageAttention).norm});
    y = full_attention(context, std::move(y), block.image.qkv, rotary_.of_tokens(0, image.rows),
                       {text_heads, text_goes_on});
    after_attention(context, block.image, y.slice_rows(0, image.rows), around(kImageAttention).gate,
                    around(kImageMlp), image);
    if (!text_goes_on) return;
    after_attention(context, block.text, y.slice_rows(image.rows, text.rows),
                    around(kTextAttention).gate, around(kTextMlp), text);
  }

  void head(Context& context, const Pass& pass, const Tensor& velocity) const override {
    // Here the scale comes before the shift.
    const op::Norm norm{final_modulation_.at(pass.sigma, 0), kEps, /*centred=*/true,
                        final_modulation_.at(pass.sigma, 1)};
    linear_into(context,
                input_for(context, weights_.final_linear,
                          {.x = pass.x.slice_rows(0, velocity.rows), .norm = norm}),
                weights_.final_linear, velocity);
  }

 private:
  static int rows_of(const Conditions& given) {
    return given.patches.cells() * (1 + given.references.size());
  }

  const Weights& weights_;
  Buffer time_;
  ShiftScaleGate modulation_;
  Modulation final_modulation_;
  RotaryTable rotary_;  // of the image, and then of one token that does not turn
  std::span<const Reference> references_;
  std::vector<Buffer> texts_;
};

std::unique_ptr<Denoiser> Weights::prepare(Context& context, const Conditions& given) const {
  return std::make_unique<Prepared>(context, *this, given);
}

}  // namespace

Part transformer() {
  return part<Weights>(R"({"in_channels": 128, "context_in_dim": 2560, "hidden_size": 3072,
          "num_heads": 24, "depth": 12, "axes_dim": [16, 56, 56]})");
}

}  // namespace linocut::mage_flow
