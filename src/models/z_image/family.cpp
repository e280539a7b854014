#include "models/z_image/family.h"

#include <algorithm>

#include "models/assembly.h"
#include "models/schedule.h"
#include "models/vae/kl_decoder.h"
#include "models/z_image/transformer.h"

namespace linocut::z_image {
namespace {

constexpr int kMaxTokens = 512;

class ZImage final : public Assembly<Transformer, KlDecoder> {
 public:
  explicit ZImage(const Blueprint& blueprint)
      : Assembly(blueprint, {"qwen3", QwenEncoder::Output::kLastLayerButOne}),
        shift_(FlowShift::fixed(blueprint.config("scheduler"))) {}

  std::string likely_variant() const override {
    if (shift_.shift() == 3) return "z-image-turbo";
    return shift_.shift() == 6 ? "z-image" : "";
  }

  // The reference's rotary tables end at axis_lengths, and the image stands one past the text.
  Limits limits() const override {
    const int multiple = decoder_.enlargement() * kPatch;
    const std::vector<int>& lengths = weights_.axis_lengths;
    return {multiple,
            {lengths[2] * multiple, lengths[1] * multiple},
            std::min(kMaxTokens, (lengths[0] - 2) / kSequenceMultiple * kSequenceMultiple),
            encoder_.vocabulary()};
  }

  // Qwen3's chat template, for one user turn with thinking enabled.
  std::string apply_template(const std::string& prompt) const override {
    return "<|im_start|>user\n" + prompt + "<|im_end|>\n<|im_start|>assistant\n";
  }

  LatentLayout latent_layout(Grid image) const override {
    LatentLayout layout = Assembly::latent_layout(image);
    layout.patch = kPatch;
    return layout;
  }

  // Z-Image's time is one minus the noise level.
  std::vector<float> times(int steps, const LatentLayout& /*layout*/) const override {
    std::vector<float> times;
    for (const double level : shift_.apply(even_levels(steps))) times.push_back(1 - level);
    return times;
  }

 private:
  FlowShift shift_;
};

std::map<std::string, std::string> full_size() {
  return {
      {"text_encoder", R"({"model_type": "qwen3", "hidden_size": 2560, "intermediate_size": 9728,
          "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
          "head_dim": 128, "rope_theta": 1000000, "vocab_size": 151936})"},
      {"transformer", R"({"dim": 3840, "n_heads": 30, "n_layers": 30, "n_refiner_layers": 2,
          "in_channels": 16, "cap_feat_dim": 2560, "axes_dims": [32, 48, 48],
          "axes_lens": [1536, 512, 512]})"},
      {"vae", R"({"block_out_channels": [128, 256, 512, 512], "layers_per_block": 2,
          "latent_channels": 16, "scaling_factor": 0.3611, "shift_factor": 0.1159,
          "use_post_quant_conv": false})"},
      {"scheduler", R"({"shift": 3})"}};
}

Variant demo() {
  return {.name = "demo",
          .steps = 8,
          .trained = {128, 128, /*by_area=*/false},
          .side = 128,
          .description =
              "A miniature that draws \"a COLOUR SHAPE [above|below|left of|right of a COLOUR "
              "SHAPE] on a COLOUR background\".\n"
              "Colours: red, orange, yellow, green, blue, purple, pink, white, black. Shapes: "
              "circle, square, triangle, diamond.",
          .prompts = {"a green square on a white background",
                      "a pink triangle below a black circle on a blue background",
                      "a yellow diamond left of a red square on a purple background",
                      "an orange circle on a black background",
                      "a white circle right of a blue triangle on a red background",
                      "a purple square above a green diamond on a pink background",
                      "a blue diamond on an orange background",
                      "a black triangle left of a white square on a green background",
                      "a red circle above a blue square on a yellow background",
                      "a yellow triangle on a purple background"}};
}

}  // namespace

Family family() {
  // The authors' guidance scale of 4 counts from 0.
  Variant base{"z-image", "Tongyi-MAI/Z-Image", 50, 5};
  base.configs = {{"scheduler", R"({"shift": 6})"}};
  return {.name = "Z-Image",
          .pipeline_class = "ZImagePipeline",
          .variants = {{"z-image-turbo", "Tongyi-MAI/Z-Image-Turbo", 8, 1}, base, demo()},
          .create = create<ZImage>,
          .full_size = full_size(),
          .infer = ZImage::infer,
          .cfg_of = [](float scale) { return scale + 1; }};
}

}  // namespace linocut::z_image
