#include <fmt/format.h>

#include "models/mage_flow/decoder.h"
#include "models/mage_flow/encoder.h"
#include "models/mage_flow/transformer.h"
#include "models/model.h"
#include "models/text/qwen.h"
#include "models/text/vision.h"

namespace linocut {
namespace {

struct MageEditor final : Editor {
  static constexpr int kLongestSide = 2048;  // that it was trained on
  static constexpr int kLongestSeen = 384;

  static Grid at_most(Grid size, int longest) {
    const double factor = std::min(1.0 * longest / std::max(size.width, size.height), 1.0);
    const auto scaled = [&](int side) { return std::max<int>(std::nearbyint(side * factor), 1); };
    return {scaled(size.width), scaled(size.height)};
  }

  Grid usual_size(std::span<const Grid> references, std::optional<int> side) const override {
    if (side) return with_area(references[0], *side, 16);
    const auto [width, height] = at_most(references[0], kLongestSide);
    return {std::max(width / 16, 1) * 16, std::max(height / 16, 1) * 16};
  }
  Grid size_for_vae(Grid /*reference*/, Grid result, std::optional<int> /*side*/) const override {
    return result;
  }
  Views views_of(const Image& reference, Grid size) const override {
    const Image opaque = over_white(reference);
    return {resized(opaque, size, Filter::kBicubic),
            resized(opaque, at_most(size_of(opaque), kLongestSeen), Filter::kBicubic)};
  }
  std::string apply_template(const std::string& prompt, int references) const override {
    std::string text =
        "<|im_start|>system\nDescribe the key features of the input image (color, shape, size, "
        "texture, objects, background), then explain how the user's text instruction should alter "
        "or modify the image. Generate a new image that meets the user's requirements while "
        "maintaining consistency with the original input where appropriate.<|im_end|>\n"
        "<|im_start|>user\n";
    for (int i = 1; i <= references; ++i)
      text += fmt::format("Image {}: <|vision_start|>{}<|vision_end|>", i, kPlaceholder);
    return text + prompt + "<|im_end|>\n<|im_start|>assistant\n";
  }
};

class MageFlow final : public Model {
 public:
  MageFlow(const Family& family, const Blueprint& blueprint)
      : Model(family, blueprint, FlowShift::fixed(blueprint.config(kScheduler))) {
    truncates_pixels = true;
    dropped_tokens = 34;  // The reference never counts them.
  }

  std::string apply_template(const std::string& prompt) const override {
    return "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
           "quantity, text, spatial relationships of the objects and background:<|im_end|>\n"
           "<|im_start|>user\n" +
           prompt + "<|im_end|>\n<|im_start|>assistant\n";
  }

  const Editor* editor() const override { return &editor_; }
  int dropped_of(std::span<const int32_t> /*tokens*/, int first_picture) const override {
    return first_picture > 0 ? 64 : dropped_tokens;
  }

 private:
  MageEditor editor_;
};

}  // namespace

Family mage_flow_family() {
  // The reference casts its whole encoder to BF16, rotary frequencies included.
  const Part encoder = part<QwenEncoder>(
      R"({"model_type": "qwen3_vl", "hidden_size": 2560, "intermediate_size": 9728,
          "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
          "head_dim": 128, "rope_theta": 5000000, "vocab_size": 151936})",
      QwenEncoder::Use{"qwen3_vl", QwenEncoder::Output::kNormalized, /*coarse_rotary=*/true});
  const TrainedSizes trained{512, 2048, /*by_area=*/false};
  const Part tower = qwen_vision_tower(R"({"hidden_size": 1024, "depth": 24, "num_heads": 16,
          "intermediate_size": 4096, "deepstack_visual_indexes": [5, 11, 17]})",
                                       /*coarse_rotary=*/true);
  const auto editing = [&](const char* name, const char* repository, int steps, float cfg) {
    return Variant{.name = name,
                   .repository = repository,
                   .steps = steps,
                   .cfg = cfg,
                   .trained = trained,
                   .most_references = 3};
  };
  return {.name = "Mage-Flow",
          .pipeline_class = "MageFlowPipeline",
          .variants = {{"mage-flow", "microsoft/Mage-Flow", 20, 5, trained},
                       {"mage-flow-base", "microsoft/Mage-Flow-Base", 30, 5, trained},
                       {"mage-flow-turbo", "microsoft/Mage-Flow-Turbo", 4, 1, trained},
                       editing("mage-flow-edit", "microsoft/Mage-Flow-Edit", 30, 5),
                       editing("mage-flow-edit-base", "microsoft/Mage-Flow-Edit-Base", 30, 5),
                       editing("mage-flow-edit-turbo", "microsoft/Mage-Flow-Edit-Turbo", 4, 1)},
          .parts = {encoder, mage_flow::transformer(),
                    part<mage_flow::Decoder>(R"({"hidden_size": 384})")},
          .readers = {mage_flow::latent_encoder(), tower},
          .scheduler = R"({"shift": 6})",
          .create = create<MageFlow>,
          .negative_prompt = " "};
}

}  // namespace linocut
