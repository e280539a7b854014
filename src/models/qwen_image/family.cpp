#include "models/qwen_image/family.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "models/assembly.h"
#include "models/qwen_image/decoder.h"
#include "models/qwen_image/transformer.h"
#include "models/schedule.h"

namespace linocut::qwen_image {
namespace {

// The reference's rotary table reaches from -1024 to 8191.
constexpr int kMaxTokens = 8191;
constexpr int kMaxCells = 2048;

std::vector<double> read_own_levels(const Config& index) {
  if (!index.has("sample_sigmas")) return {};
  std::vector<double> levels = index.numbers("sample_sigmas");
  if (levels.size() > 1000 || levels.front() > 1 || levels.back() <= 0 ||
      std::ranges::adjacent_find(levels, std::less_equal()) != levels.end()) {
    index.refuse("sample_sigmas", "up to 1,000 falling numbers, from at most 1 to above 0");
  }
  return levels;
}

class QwenImage final : public Assembly<Transformer, Decoder> {
 public:
  explicit QwenImage(const Blueprint& blueprint)
      : Assembly(blueprint, {"qwen3_vl", QwenEncoder::Output::kLastLayer}),
        shift_(blueprint.config("scheduler")),
        own_levels_(read_own_levels(blueprint.config(Blueprint::kIndex))) {}

  std::string likely_variant() const override {
    return own_levels_.empty() ? "qwen-image-2.1" : "qwen-image-2.1-turbo";
  }

  Limits limits() const override {
    const int cell = decoder_.enlargement();
    return {.side_multiple = 2 * cell,
            .largest = {kMaxCells * cell, kMaxCells * cell},
            .tokens = kMaxTokens,
            .vocabulary = encoder_.vocabulary(),
            .fixed_steps = static_cast<int>(own_levels_.size())};
  }

  std::string apply_template(const std::string& prompt) const override {
    return "<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n"
           "<|im_start|>user\n" +
           (prompt.empty() ? " " : prompt) + "<|im_end|>\n<|im_start|>assistant\n";
  }

  LatentLayout latent_layout(Grid image) const override {
    LatentLayout layout = Assembly::latent_layout(image);
    layout.noise = DType::kBf16;
    return layout;
  }

  std::vector<float> times(int steps, const LatentLayout& layout) const override {
    const std::vector<double> levels =
        shift_.apply(own_levels_.empty() ? even_levels(steps) : own_levels_, layout.grid.cells());
    return {levels.begin(), levels.end()};
  }

  // The system's turn is dropped. It ends where the token that opened it comes again.
  Buffer encode(Context& context, std::span<const int32_t> tokens) const override {
    const auto user = std::find(tokens.begin() + 1, tokens.end(), tokens[0]);
    return encoder_.encode(context, tokens, user == tokens.end() ? 0 : user - tokens.begin());
  }

 private:
  FlowShift shift_;
  std::vector<double> own_levels_;
};

std::map<std::string, std::string> full_size() {
  return {
      {"text_encoder",
       R"({"model_type": "qwen3_vl", "hidden_size": 4096, "intermediate_size": 12288,
          "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
          "head_dim": 128, "rope_theta": 5000000, "vocab_size": 151936})"},
      {"transformer", R"({"axes_dims_rope": [16, 56, 56]})"},
      {"vae", fmt::format(R"({{"decoder_base_dim": 144, "dim_mult": [1, 2, 4, 8, 8],
          "temperal_downsample": [false, true, true, true], "latents_mean": {}, "latents_std": {}}})",
                          std::vector(64, 0), std::vector(64, 1))},
      {"scheduler", R"({"use_dynamic_shifting": true, "max_image_seq_len": 8192, "max_shift": 0.9,
          "shift_terminal": 0.02})"}};
}

}  // namespace

Family family() {
  // The authors give no range. Their largest recommended size is 2400x1792.
  const TrainedSizes trained{512, 2074};
  return {.name = "Qwen-Image 2.1",
          .pipeline_class = "QwenImage21Pipeline",
          .variants = {{"qwen-image-2.1", "Qwen/Qwen-Image-2.1", 40, 1, trained},
                       {"qwen-image-2.1-turbo", "Qwen/Qwen-Image-2.1-Turbo", 8, 1, trained}},
          .create = create<QwenImage>,
          .full_size = full_size()};
}

}  // namespace linocut::qwen_image
