#include <fmt/ranges.h>

#include <cmath>

#include "models/model.h"
#include "models/moss_image/transformer.h"
#include "models/text/qwen.h"
#include "models/vae/kl_decoder.h"
#include "models/vae/kl_encoder.h"
#include "tokenizer/unicode.h"

namespace linocut {
namespace {

class MossImage final : public Model {
 public:
  MossImage(const Family& family, const Blueprint& blueprint)
      : Model(family, blueprint,
              FlowShift::fixed(blueprint.config(kScheduler), "MOSSImageScheduler")) {
    constexpr int kUsualSkip = 22;
    blueprint.config(kScheduler).require("training_shift", "1");
    likely_variant = "moss-image";  // since both are sampled alike
    usual_skips.emplace(the<Transformer>().depth > kUsualSkip ? 1 : 0, kUsualSkip);
  }

  // Qwen3.5's chat template, for one user turn with thinking enabled.
  std::string apply_template(const std::string& prompt) const override {
    return fmt::format("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n",
                       trimmed(prompt));
  }

  // Each level is snapped to the nearest one that training used, and ties go down.
  std::vector<double> sigmas(int steps, double factor) const override {
    constexpr double kTrainedLevels = 1000;
    const double last = factor / (kTrainedLevels - 1 + factor);
    std::vector<double> levels(steps, 1);
    for (int i = 1; i < steps; ++i) levels[i] -= (1 - last) * i / (steps - 1);
    levels = shift.apply(levels, factor);
    for (double& level : levels) level = std::ceil(level * kTrainedLevels - 0.5) / kTrainedLevels;
    levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
    return levels;
  }
};

}  // namespace

Family moss_image_family() {
  std::vector<std::string> layer_types(32, "linear_attention");
  for (size_t i = 3; i < layer_types.size(); i += 4) layer_types[i] = "full_attention";
  const Part encoder =
      part<QwenEncoder>(fmt::format(R"({{"model_type": "qwen3_5", "hidden_size": 4096,
          "intermediate_size": 12288, "num_hidden_layers": 32, "num_attention_heads": 16,
          "num_key_value_heads": 4, "head_dim": 256, "rope_theta": 10000000, "vocab_size": 248320,
          "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 32,
          "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "layer_types": {}}})",
                                    layer_types),
                        QwenEncoder::Use{"qwen3_5", QwenEncoder::Output::kNormalized});
  const Part vae = part<KlDecoder>(
      R"({"_class_name": "AutoencoderKLFlux2", "latent_channels": 32, "layers_per_block": 2,
          "block_out_channels": [128, 256, 512, 512],
          "decoder_block_out_channels": [96, 192, 384, 384]})");
  return {.name = "MOSS-Image",
          .pipeline_class = "MOSSImagePipeline",
          .variants = {{"moss-image", "OpenMOSS-Team/MOSS-Image-SFT", 50, 3},
                       {"moss-image-base", "OpenMOSS-Team/MOSS-Image-Base", 50, 3}},
          .parts = {encoder, moss_image::transformer(), vae},
          .readers = {kl_encoder()},
          .scheduler = R"({"shift": 5})",
          .create = create<MossImage>,
          .comfy_tokenizer = "qwen35_tokenizer",
          // Its reference guides below 1 too, which linocut refuses.
          .cfg_of = [](float scale) { return scale; }};
}

}  // namespace linocut
