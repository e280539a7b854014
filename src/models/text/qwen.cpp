#include "models/text/qwen.h"

#include <fmt/format.h>

#include "models/layers.h"
#include "models/rotary.h"

namespace linocut {
namespace {

// Qwen3.5 mixes in delta-rule layers, gates its attention, turns only part of each head, and
// stores each gain less one.
constexpr std::string_view kHybrid = "qwen3_5";
constexpr std::string_view kWithVision = "qwen3_vl";

// Qwen3 and Qwen3-VL have the same shapes, so only what surrounds the language model tells them
// apart. ComfyUI, too, takes a file without a vision tower for Qwen3.
std::string_view type_of(const Shapes& shapes) {
  if (shapes.has("linear_attn.A_log")) return kHybrid;
  const bool sees = shapes.has_module("visual") || shapes.has_module("language_model") ||
                    shapes.architecture() == "qwen3vl";
  return sees ? kWithVision : "qwen3";
}

WeightList::Naming llama_cpp_naming() {
  return {{"embed_tokens", "token_embd"},
          {"lm_head", "output"},
          {"layers.", "blk."},
          {"input_layernorm", "attn_norm"},
          {"post_attention_layernorm", "ffn_norm"},
          {"self_attn.o_proj", "attn_output"},
          {"self_attn.", "attn_"},
          {"mlp.", "ffn_"},
          {"_proj", ""},
          {"^norm.", "output_norm."}};
}

op::Heads read_grouped_heads(const Config& config, bool gated) {
  const int queries = config.integer("num_attention_heads", 1, 256);
  const int keys = config.integer("num_key_value_heads", 1, queries, queries);
  if (queries % keys != 0) config.refuse("num_key_value_heads", "a divisor of num_attention_heads");
  return {queries, keys, read_width(config, "head_dim", op::kMaxHeadDim), gated};
}

// transformers 5 moved these settings into rope_parameters.
Config rope_of(const Config& config) {
  return config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

std::vector<float> read_frequencies(const Config& config, int head_dim, bool hybrid, bool coarse) {
  const Config rope = rope_of(config);
  rope.require("rope_type", R"("default")");
  rope.require("type", R"("default")");
  const auto setting = [&](const char* key, std::optional<double> usual = {}) {
    return rope.has(key) ? rope.positive(key) : config.positive(key, usual);
  };
  const double turned = hybrid ? head_dim * setting("partial_rotary_factor", 0.25) : head_dim;
  if (turned < 2 || turned > head_dim || static_cast<int>(turned) % 2 != 0) {
    rope.refuse("partial_rotary_factor", "a share of a head that is an even number of channels");
  }
  // No published model has the base that transformers gives a config without one.
  return rotary_frequencies(turned, setting("rope_theta"), coarse);
}

std::vector<bool> read_delta_layers(const Config& config, bool hybrid) {
  std::vector<bool> delta(config.integer("num_hidden_layers", 1, 1024));
  if (!hybrid) {
    config.require_each("layer_types", R"("full_attention")");
    return delta;
  }
  if (config.count("layer_types") != std::ssize(delta))
    config.refuse("layer_types", "a type for each layer");
  for (size_t i = 0; i < delta.size(); ++i) {
    const std::string key = fmt::format("layer_types.{}", i);
    delta[i] = config.text(key) == "linear_attention";
    if (!delta[i]) config.demand(key, R"("full_attention")");
  }
  return delta;
}

// A prompt's rows, with each picture's tokens in its place.
struct Sequence {
  std::vector<int32_t> tokens;  // -1 in a picture
  std::vector<RotaryTable::Position> positions;
  std::vector<int> picture_rows;  // each one's first

  Sequence(std::span<const int32_t> words, std::span<const Inset> insets, bool on_grids) {
    double next = 0;
    for (int i = 0; i < std::ssize(words); ++i) {
      const auto inset = std::ranges::find(insets, i, &Inset::token);
      const Grid grid = inset == insets.end() ? Grid{1, 1} : inset->sight->tokens;
      if (inset != insets.end()) picture_rows.push_back(tokens.size());
      for (int cell = 0; cell < grid.cells(); ++cell) {
        const int row = cell / grid.width;
        tokens.push_back(inset == insets.end() ? words[i] : -1);
        positions.push_back({next + (on_grids ? 0 : cell), next + row, next + cell % grid.width});
      }
      next += on_grids ? std::max(grid.width, grid.height) : grid.cells();
    }
  }
};

Config language_config(const Config& whole) {
  return whole.has("text_config") ? whole.child("text_config") : whole;
}

}  // namespace

std::optional<Config> QwenEncoder::infer(const Shapes& shapes, const Config& usual) {
  const char* table = "embed_tokens.weight|token_embd.weight";
  const std::string type(type_of(shapes));
  const std::string wanted = usual.text("model_type");
  if (!shapes.has(table) || (wanted != type && wanted != type + "_text")) return {};
  const bool hybrid = type == kHybrid;
  const Config language = language_config(usual);
  if (shapes.size(table, -1) == language.number("hidden_size", 0)) return usual;
  const char* head = "self_attn.q_norm.weight|attn_q_norm.weight";
  std::vector<std::string> types(
      shapes.count("layers.{0}.input_layernorm.weight|blk.{0}.attn_norm.weight"));
  for (size_t i = 0; i < types.size(); ++i) {
    types[i] = shapes.has(fmt::format("layers.{}.linear_attn.A_log", i)) ? "linear_attention"
                                                                         : "full_attention";
  }
  // A delta layer's keys are taken to be as wide as its values.
  const char* delta_head = "linear_attn.norm.weight";
  const int64_t delta_heads = shapes.size("linear_attn.A_log");
  return language.resized(
      {{"hidden_size", shapes.size(table, -1)},
       {"vocab_size", shapes.size(table)},
       {"num_hidden_layers", std::ssize(types)},
       {"layer_types", types},
       {"intermediate_size", shapes.size("mlp.up_proj.weight|ffn_up.weight")},
       {"head_dim", shapes.size(head)},
       {"num_attention_heads",
        shapes.ratio("self_attn.q_proj.weight|attn_q.weight", head) / (hybrid ? 2 : 1)},
       {"num_key_value_heads", shapes.ratio("self_attn.k_proj.weight|attn_k.weight", head)},
       {"linear_key_head_dim", shapes.size(delta_head)},
       {"linear_value_head_dim", shapes.size(delta_head)},
       {"linear_num_value_heads", delta_heads},
       {"linear_num_key_heads",
        (shapes.ratio("linear_attn.conv1d.weight", delta_head) - delta_heads) / 2}});
}

QwenEncoder::QwenEncoder(const Config& whole, const Use& use, WeightList& list)
    : pictures_apart_(use.pictures_apart) {
  const std::string type = whole.text("model_type");
  if (type != use.model_type && type != use.model_type + "_text") {
    whole.refuse("model_type", fmt::format("{:?}", use.model_type));
  }
  const Config config = language_config(whole);
  config.require("hidden_act", R"("silu")");
  config.require("attention_bias", "false");
  config.require("use_sliding_window", "false");
  const bool hybrid = use.model_type == kHybrid;
  const float addend = hybrid ? 1 : 0;
  const op::Heads heads = read_grouped_heads(config, hybrid);
  const int mlp_width = read_width(config, "intermediate_size");
  const std::vector<bool> delta = read_delta_layers(config, hybrid);
  width_ = read_width(config, "hidden_size");
  vocabulary_ = config.integer("vocab_size", 1, 1 << 24);
  eps_ = config.positive("rms_norm_eps", 1e-6);
  frequencies_ = read_frequencies(config, heads.dim, hybrid, use.coarse_rotary);
  if (const Config rope = rope_of(config); pictures_apart_ && rope.has("mrope_section")) {
    sections_ = rope.integers("mrope_section", 0, heads.dim);
    if (sections_.size() != 3) rope.refuse("mrope_section", "three numbers");
  }

  list.allow_prefixes({"model.language_model.", "language_model.", "model."});
  // llama.cpp changes Qwen3.5's values as well as their names.
  if (!hybrid) list.add_naming(llama_cpp_naming());
  if (use.model_type != "qwen3") list.ignore("visual.");
  for (const char* unused : {"mtp.", "lm_head.weight", "norm.weight"}) list.ignore(unused);
  list.host_table(embeddings_, "embed_tokens.weight", {vocabulary_, width_});
  blocks_.resize(delta.size() - (use.output == Output::kLastLayerButOne ? 1 : 0));
  if (blocks_.size() < delta.size()) list.ignore(fmt::format("layers.{}.", blocks_.size()));
  for (size_t i = 0; i < blocks_.size(); ++i) {
    Block& block = blocks_[i];
    const std::string name = fmt::format("layers.{}.", i);
    list.vector(block.mixer_gain, name + "input_layernorm.weight", {width_}, addend);
    block.mixer = delta[i]
                      ? make_delta_mixer(config, width_, name + "linear_attn.", list)
                      : make_softmax_mixer(heads, width_, eps_, addend, name + "self_attn.", list);
    list.vector(block.mlp_gain, name + "post_attention_layernorm.weight", {width_}, addend);
    list.large_linear(block.gate_up, {name + "mlp.gate_proj", name + "mlp.up_proj"},
                      {mlp_width, mlp_width}, width_);
    list.large_linear(block.down, {name + "mlp.down_proj"}, {width_}, mlp_width);
  }
  if (use.output == Output::kNormalized) list.vector(final_gain_, "norm.weight", {width_}, addend);
}

// References pad and then drop the padding. No token sees it, so running without it is the same.
Buffer QwenEncoder::encode(Context& context, std::span<const int32_t> tokens, int dropped,
                           std::span<const Inset> insets) const {
  const Sequence sequence(tokens, insets, pictures_apart_);
  const int count = sequence.tokens.size();
  Buffer x = context.make(count, width_);
  const auto rows_of = [&](size_t inset) {
    return x.slice_rows(sequence.picture_rows[inset], insets[inset].sight->tokens.cells());
  };
  // The runs of words before, between and after the pictures, as first row and end.
  std::vector<std::pair<int, int>> words{{0, count}};
  for (size_t i = 0; i < insets.size(); ++i) {
    context.upload_bytes(rows_of(i), insets[i].sight->layers[0]);
    words.back().second = sequence.picture_rows[i];
    words.emplace_back(sequence.picture_rows[i] + rows_of(i).rows, count);
  }
  for (const auto& [first, end] : words) {
    context.fill(x.slice_rows(first, end - first), [&](int64_t row, std::span<float> to) {
      embeddings_.read_floats(int64_t{sequence.tokens[first + row]} * width_, to);
    });
  }
  const RotaryTable table(context, {frequencies_}, op::Pairing::kHalves, count,
                          [&](int row) { return sequence.positions[row]; });
  op::Rotary rotary = table.of_tokens(0, count);
  if (pictures_apart_ && !insets.empty())
    rotary = {rotary.positions, rotary.frequencies, 3 * sections_[1],
              3 * sections_[2], rotary.pairing,     /*interleaved=*/true};

  for (size_t layer = 0; layer < blocks_.size(); ++layer) {
    const Block& block = blocks_[layer];
    block.mixer->add_to(context, x, {block.mixer_gain, eps_}, rotary);
    Buffer y = input_for(context, block.gate_up, {.x = x, .norm = {block.mlp_gain, eps_}});
    add_projection(context, gated_units(context, std::move(y), block.gate_up), block.down, x);
    for (size_t i = 0; i < insets.size() && layer + 1 < insets[i].sight->layers.size(); ++i) {
      const Buffer added = context.make(rows_of(i).rows, width_);
      context.upload_bytes(added, insets[i].sight->layers[layer + 1]);
      context.run(op::Map{.x = added, .out = rows_of(i), .bias = rows_of(i)});
    }
  }

  if (!pictures_apart_) words = {{0, count}};
  words[0].first = std::min(dropped, words[0].second - 1);
  int rows = 0;
  for (const auto& [first, end] : words) rows += end - first;
  if (rows == count && final_gain_.empty()) return x;
  Buffer kept = context.make(rows, width_);
  for (int done = 0; const auto& [first, end] : words) {
    context.run(op::RowPass{.x = x.slice_rows(first, end - first),
                            .norm = {final_gain_, eps_},
                            .out = kept.slice_rows(done, end - first)});
    done += end - first;
  }
  return kept;
}

}  // namespace linocut
