#include "models/model.h"
#include "models/text/qwen.h"
#include "models/vae/kl_decoder.h"
#include "models/vae/kl_encoder.h"
#include "models/z_image/transformer.h"

namespace linocut {
namespace {

class ZImage final : public Model {
 public:
  ZImage(const Family& family, const Blueprint& blueprint)
      : Model(family, blueprint, FlowShift::fixed(blueprint.config(kScheduler))) {
    masks_by_corner = true;
    likely_variant = shift.factor() == 3 ? "z-image-turbo" : shift.factor() == 6 ? "z-image" : "";
  }

  // Qwen3's chat template, for one user turn with thinking enabled.
  std::string apply_template(const std::string& prompt) const override {
    return "<|im_start|>user\n" + prompt + "<|im_end|>\n<|im_start|>assistant\n";
  }
};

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

Family z_image_family() {
  const Part encoder =
      part<QwenEncoder>(R"({"model_type": "qwen3", "hidden_size": 2560, "intermediate_size": 9728,
          "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
          "head_dim": 128, "rope_theta": 1000000, "vocab_size": 151936})",
                        QwenEncoder::Use{"qwen3", QwenEncoder::Output::kLastLayerButOne});
  const Part vae =
      part<KlDecoder>(R"({"block_out_channels": [128, 256, 512, 512], "layers_per_block": 2,
          "latent_channels": 16, "scaling_factor": 0.3611, "shift_factor": 0.1159,
          "use_post_quant_conv": false})");
  // The authors' guidance scale of 4 counts from 0.
  Variant base{"z-image", "Tongyi-MAI/Z-Image", 50, 5};
  base.configs = {{kScheduler, R"({"shift": 6})"}};
  return {.name = "Z-Image",
          .pipeline_class = "ZImagePipeline",
          .variants = {{"z-image-turbo", "Tongyi-MAI/Z-Image-Turbo", 8, 1}, base, demo()},
          .parts = {encoder, z_image::transformer(), vae},
          .readers = {kl_encoder()},
          .scheduler = R"({"shift": 3})",
          .create = create<ZImage>,
          .cfg_of = [](float scale) { return scale + 1; }};
}

}  // namespace linocut
