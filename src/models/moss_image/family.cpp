#include "models/moss_image/family.h"

#include <fmt/ranges.h>

#include <cmath>

#include "models/assembly.h"
#include "models/moss_image/transformer.h"
#include "models/schedule.h"
#include "models/vae/kl_decoder.h"
#include "tokenizer/unicode.h"

namespace linocut::moss_image {
namespace {

constexpr int kMaxTokens = 4096;
constexpr int kMaxSide = 1 << 16;  // the reference has no limit
constexpr int kUsualSkip = 22;
constexpr double kTrainedLevels = 1000;

class MossImage final : public Assembly<Transformer, KlDecoder> {
 public:
  explicit MossImage(const Blueprint& blueprint)
      : Assembly(blueprint, {"qwen3_5", QwenEncoder::Output::kNormalized}),
        shift_(FlowShift::fixed(blueprint.config("scheduler"), "MOSSImageScheduler")) {
    blueprint.config("scheduler").require("training_shift", "1");
  }

  // Both variants are sampled alike.
  std::string likely_variant() const override { return "moss-image"; }

  Limits limits() const override {
    const int blocks = weights_.blocks.size();
    return {.side_multiple = decoder_.enlargement(),
            .largest = {kMaxSide, kMaxSide},
            .tokens = kMaxTokens,
            .vocabulary = encoder_.vocabulary(),
            .skippable_blocks = blocks,
            .usual_skips = blocks > kUsualSkip ? std::vector{kUsualSkip} : std::vector<int>()};
  }

  // Qwen3.5's chat template, for one user turn with thinking enabled.
  std::string apply_template(const std::string& prompt) const override {
    return fmt::format("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n",
                       trimmed(prompt));
  }

  // Each level is snapped to the nearest one that training used, and ties go down.
  std::vector<float> times(int steps, const LatentLayout& /*layout*/) const override {
    const double last = shift_.shift() / (kTrainedLevels - 1 + shift_.shift());
    std::vector<double> levels(steps, 1);
    for (int i = 1; i < steps; ++i) levels[i] -= (1 - last) * i / (steps - 1);
    std::vector<float> times;
    for (const double level : shift_.apply(levels)) {
      const float snapped = std::ceil(level * kTrainedLevels - 0.5) / kTrainedLevels;
      if (times.empty() || snapped != times.back()) times.push_back(snapped);
    }
    return times;
  }

 private:
  FlowShift shift_;
};

std::map<std::string, std::string> full_size() {
  std::vector<std::string> layer_types(32, "linear_attention");
  for (size_t i = 3; i < layer_types.size(); i += 4) layer_types[i] = "full_attention";
  return {
      {"text_encoder", fmt::format(R"({{"model_type": "qwen3_5", "hidden_size": 4096,
          "intermediate_size": 12288, "num_hidden_layers": 32, "num_attention_heads": 16,
          "num_key_value_heads": 4, "head_dim": 256, "rope_theta": 10000000, "vocab_size": 248320,
          "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 32,
          "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "layer_types": {}}})",
                                   layer_types)},
      {"transformer", R"({"dim": 3072, "ffn_dim": 8192, "latent_channels": 128, "num_heads": 24,
          "num_layers": 42, "text_dim": 4096})"},
      {"vae", R"({"_class_name": "AutoencoderKLFlux2", "latent_channels": 32, "layers_per_block": 2,
          "decoder_block_out_channels": [96, 192, 384, 384]})"},
      {"scheduler", R"({"shift": 5})"}};
}

}  // namespace

Family family() {
  return {.name = "MOSS-Image",
          .pipeline_class = "MOSSImagePipeline",
          .variants = {{"moss-image", "OpenMOSS-Team/MOSS-Image-SFT", 50, 3},
                       {"moss-image-base", "OpenMOSS-Team/MOSS-Image-Base", 50, 3}},
          .create = create<MossImage>,
          .full_size = full_size(),
          .infer = MossImage::infer,
          .comfy_tokenizer = "qwen35_tokenizer",
          // Its reference guides below 1 too, which linocut refuses.
          .cfg_of = [](float scale) { return scale; }};
}

}  // namespace linocut::moss_image
