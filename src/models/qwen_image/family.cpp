#include <fmt/format.h>

#include "models/model.h"
#include "models/qwen_image/decoder.h"
#include "models/qwen_image/encoder.h"
#include "models/qwen_image/transformer.h"
#include "models/text/qwen.h"
#include "models/text/vision.h"

namespace linocut {
namespace {

std::vector<double> read_own_levels(const Config& index) {
  if (!index.has("sample_sigmas")) return {};
  std::vector<double> levels = index.numbers("sample_sigmas");
  if (levels.size() > 1000 || levels.front() > 1 || levels.back() <= 0 ||
      std::ranges::adjacent_find(levels, std::less_equal()) != levels.end()) {
    index.refuse("sample_sigmas", "up to 1,000 falling numbers, from at most 1 to above 0");
  }
  return levels;
}

std::string chat_of(const std::string& pictures, const std::string& prompt) {
  return "<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n"
         "<|im_start|>user\n" +
         pictures + (prompt.empty() ? " " : prompt) + "<|im_end|>\n<|im_start|>assistant\n";
}

struct QwenEditor final : Editor {
  Grid usual_size(std::span<const Grid> references, std::optional<int> side) const override {
    return size_for_vae(references.back(), {}, side);
  }
  Grid size_for_vae(Grid reference, Grid /*result*/, std::optional<int> side) const override {
    return with_area(reference, side.value_or(1024), 32);
  }
  Views views_of(const Image& reference, Grid size) const override {
    const Image fitted = resized(reference, size);
    return {fitted, over_white(fitted)};
  }
  std::string apply_template(const std::string& prompt, int references) const override {
    std::string pictures;
    for (int i = 1; i <= references; ++i)
      pictures += fmt::format("{}<image{}><|vision_start|>{}<|vision_end|>", i > 1 ? " " : "", i,
                              kPlaceholder);
    return chat_of(pictures, prompt);
  }
};

class QwenImage final : public Model {
 public:
  QwenImage(const Family& family, const Blueprint& blueprint)
      : Model(family, blueprint, FlowShift(blueprint.config(kScheduler))),
        own_levels_(read_own_levels(blueprint.config(Blueprint::kIndex))) {
    likely_variant = own_levels_.empty() ? "qwen-image-2.1" : "qwen-image-2.1-turbo";
    noise = DType::kBf16;
    side_multiple *= 2;
    fixed_steps = own_levels_.size();
  }

  const Editor* editor() const override { return &editor_; }
  std::string apply_template(const std::string& prompt) const override {
    return chat_of("", prompt);
  }

  std::vector<double> sigmas(int steps, double factor) const override {
    return shift.apply(own_levels_.empty() ? even_levels(steps) : own_levels_, factor);
  }

  // The system's turn is dropped. It ends where the token that opened it comes again.
  int dropped_of(std::span<const int32_t> tokens, int first_picture) const override {
    if (first_picture > 0) tokens = tokens.first(first_picture);
    const auto user = std::find(tokens.begin() + 1, tokens.end(), tokens[0]);
    return user == tokens.end() ? 0 : user - tokens.begin();
  }

 private:
  QwenEditor editor_;
  std::vector<double> own_levels_;
};

}  // namespace

Family qwen_image_family() {
  const Part encoder = part<QwenEncoder>(
      R"({"model_type": "qwen3_vl", "hidden_size": 4096, "intermediate_size": 12288,
          "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
          "head_dim": 128, "rope_theta": 5000000, "vocab_size": 151936})",
      QwenEncoder::Use{"qwen3_vl", QwenEncoder::Output::kLastLayer, false,
                       /*pictures_apart=*/true});
  const Part tower = qwen_vision_tower(R"({"hidden_size": 1152, "depth": 27, "num_heads": 16,
          "intermediate_size": 4304, "deepstack_visual_indexes": [8, 16, 24]})");
  const Part vae =
      part<qwen_image::Decoder>(R"({"decoder_base_dim": 144, "dim_mult": [1, 2, 4, 8, 8],
          "temperal_downsample": [false, true, true, true],
          "latents_mean": [
            0.5126, 0.7721, -0.0631, 1.3506, -0.7855, -2.1025, -0.3458, 1.3722,
            1.8873, -1.7177, -0.651, 0.2732, 0.7562, -0.6163, -1.0277, 3.8363,
            2.021, 0.0472, 0.932, 2.0087, 2.4954, -0.1391, -1.4249, 1.8464,
            -0.5236, 1.2826, 3.7046, -1.3035, 2.7286, -1.4518, -1.9036, -1.9955,
            -0.0342, -1.0265, -0.7636, 3.0555, 0.0746, -3.0751, -0.1076, 1.7376,
            -1.0914, -1.9435, -0.2784, -1.368, 0.4809, -0.4433, 0.3764, 0.5729,
            -2.0595, 1.096, -1.326, -2.0211, -5.0179, 0.5275, 4.0162, 1.8505,
            0.3026, 1.9373, 1.4937, 0.2632, 0.5547, -1.7121, -0.1562, 0.0304],
          "latents_std": [
            3.2001, 3.2936, 3.4321, 3.0091, 3.1061, 4.0379, 4.0705, 3.791,
            3.0785, 3.65, 3.9308, 3.0904, 2.8778, 3.7675, 3.732, 5.0756,
            3.2864, 4.0397, 3.1317, 4.0443, 2.9249, 3.9454, 3.0988, 4.2489,
            3.4896, 3.8513, 3.9323, 3.4719, 3.7498, 4.283, 3.5694, 4.2467,
            3.9037, 3.2947, 5.077, 3.5075, 3.27, 3.4767, 2.8063, 5.1125,
            3.5327, 4.7833, 3.1286, 4.1819, 3.8527, 3.8312, 3.5605, 4.3875,
            3.9624, 4.0168, 3.5643, 4.055, 5.5614, 4.2963, 4.408, 3.4959,
            3.8747, 3.7608, 3.5735, 3.149, 3.7662, 3.6746, 3.4563, 3.8161]})");
  // The authors give no range. Their largest recommended size is 2400x1792.
  const TrainedSizes trained{512, 2074};
  Variant base{"qwen-image-2.1", "Qwen/Qwen-Image-2.1", 40, 1, trained};
  Variant turbo{"qwen-image-2.1-turbo", "Qwen/Qwen-Image-2.1-Turbo", 8, 1, trained};
  base.most_references = turbo.most_references = 10;
  turbo.configs = {{kScheduler, "{}"},
                   {Blueprint::kIndex, R"({"_class_name": "QwenImage21Pipeline", "sample_sigmas":
                       [1, 0.978453, 0.95418, 0.926626, 0.89508, 0.845148, 0.704534, 0.414568]})"}};
  return {
      .name = "Qwen-Image 2.1",
      .pipeline_class = "QwenImage21Pipeline",
      .variants = {base, turbo},
      .parts = {encoder, qwen_image::transformer(), vae},
      .readers = {qwen_image::latent_encoder(), tower},
      .scheduler = R"({"use_dynamic_shifting": true, "max_image_seq_len": 8192, "max_shift": 0.9,
          "shift_terminal": 0.02})",
      .create = create<QwenImage>};
}

}  // namespace linocut
