#include "models/z_image/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "models/text/qwen3.h"
#include "models/vae/kl_decoder.h"
#include "models/z_image/transformer.h"

namespace linocut::z_image {
namespace {

constexpr int kMaxTokens = 512;

double read_shift(const Config& scheduler) {
  scheduler.require("_class_name", R"("FlowMatchEulerDiscreteScheduler")");
  scheduler.require("num_train_timesteps", "1000");
  scheduler.require("shift_terminal", "null");
  for (const char* option : {"use_dynamic_shifting", "invert_sigmas", "use_karras_sigmas",
                             "use_exponential_sigmas", "use_beta_sigmas", "stochastic_sampling"}) {
    scheduler.require(option, "false");
  }
  return scheduler.positive("shift", 1);
}

class ZImage final : public Model {
 public:
  explicit ZImage(const ConfigReader& configs)
      : encoder_(configs("text_encoder"), components_[0].weights),
        config_(configs("transformer")),
        weights_(config_, components_[1].weights),
        decoder_(configs("vae"), components_[2].weights),
        shift_(read_shift(configs("scheduler"))) {
    if (encoder_.width() != config_.text_width) {
      configs("text_encoder")
          .refuse("hidden_size", fmt::format("{} with this transformer", config_.text_width));
    }
    if (decoder_.latent_channels() != config_.latent_channels) {
      configs("vae").refuse("latent_channels",
                            fmt::format("{} with this transformer", config_.latent_channels));
    }
  }

  std::span<const Component> components() const override { return components_; }

  std::string likely_variant() const override {
    if (shift_ == 3) return "z-image-turbo";
    return shift_ == 6 ? "z-image" : "";
  }

  // The reference's rotary tables end at axis_lengths, and the image stands one past the text.
  Limits limits() const override {
    const int multiple = decoder_.enlargement() * kPatch;
    const std::vector<int>& lengths = config_.axis_lengths;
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
    const int factor = decoder_.enlargement();
    return {config_.latent_channels, {image.width / factor, image.height / factor}, kPatch};
  }

  // Z-Image's time is one minus the noise level.
  std::vector<float> times(int steps) const override {
    std::vector<float> times;
    for (int step = 0; step <= steps; ++step) {
      const double level = 1 - static_cast<double>(step) / steps;
      times.push_back(1 - shift_ * level / (1 + (shift_ - 1) * level));
    }
    return times;
  }

  Buffer encode(Context& context, std::span<const int32_t> tokens) const override {
    return encoder_.encode(context, tokens);
  }

  std::unique_ptr<Denoiser> prepare(Context& context, std::span<const Buffer> prompts,
                                    const LatentLayout& layout,
                                    std::span<const float> times) const override {
    return std::make_unique<Transformer>(context, config_, weights_, prompts, layout.patches(),
                                         times);
  }

  Buffer decode(Context& context, std::span<const float> latent, Grid grid) const override {
    return decoder_.decode(context, latent, grid);
  }

 private:
  std::array<Component, 3> components_{{{"text_encoder"}, {"transformer"}, {"vae"}}};
  Qwen3Encoder encoder_;
  TransformerConfig config_;
  Weights weights_;
  KlDecoder decoder_;
  double shift_;
};

std::unique_ptr<Model> create(const ConfigReader& configs) {
  return std::make_unique<ZImage>(configs);
}

Config full_size_config(const std::string& component) {
  static const std::map<std::string, std::string_view> configs{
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
  return {configs.at(component), "the built-in " + component};
}

Variant demo() {
  return {.name = "demo",
          .steps = 8,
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
  return {.name = "Z-Image",
          .pipeline_class = "ZImagePipeline",
          // The authors' guidance scale of 4 counts from 0.
          .variants = {{"z-image-turbo", "Tongyi-MAI/Z-Image-Turbo", 8, 1},
                       {"z-image", "Tongyi-MAI/Z-Image", 50, 5},
                       demo()},
          .create = create,
          .full_size_config = full_size_config};
}

}  // namespace linocut::z_image
