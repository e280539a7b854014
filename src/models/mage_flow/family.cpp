#include "models/mage_flow/family.h"

#include "models/assembly.h"
#include "models/mage_flow/decoder.h"
#include "models/mage_flow/transformer.h"
#include "models/schedule.h"

namespace linocut::mage_flow {
namespace {

// The template's tokens before the prompt. The reference never counts them.
constexpr int kDroppedTokens = 34;
constexpr int kMaxCells = 8192;  // where the reference's rotary table ends

class MageFlow final : public Assembly<Transformer, Decoder> {
 public:
  // The reference casts its whole encoder to BF16, rotary frequencies included.
  explicit MageFlow(const Blueprint& blueprint)
      : Assembly(blueprint, {"qwen3_vl", QwenEncoder::Output::kNormalized, /*coarse_rotary=*/true}),
        shift_(FlowShift::fixed(blueprint.config("scheduler"))),
        most_tokens_(blueprint.config("transformer").integer("txt_max_length", 1, 8192, 2048)) {}

  // Its three variants have the same configs.
  std::string likely_variant() const override { return ""; }

  Limits limits() const override {
    const int cell = decoder_.enlargement();
    return {.side_multiple = cell,
            .largest = {kMaxCells * cell, kMaxCells * cell},
            .tokens = kDroppedTokens + most_tokens_,
            .vocabulary = encoder_.vocabulary(),
            .dropped_tokens = kDroppedTokens};
  }

  std::string apply_template(const std::string& prompt) const override {
    return "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
           "quantity, text, spatial relationships of the objects and background:<|im_end|>\n"
           "<|im_start|>user\n" +
           prompt + "<|im_end|>\n<|im_start|>assistant\n";
  }

  std::vector<float> times(int steps, const LatentLayout& /*layout*/) const override {
    const std::vector<double> levels = shift_.apply(even_levels(steps));
    return {levels.begin(), levels.end()};
  }

  Buffer encode(Context& context, std::span<const int32_t> tokens) const override {
    return encoder_.encode(context, tokens, kDroppedTokens);
  }

 private:
  FlowShift shift_;
  int most_tokens_;
};

std::map<std::string, std::string> full_size() {
  return {
      {"text_encoder", R"({"model_type": "qwen3_vl", "hidden_size": 2560, "intermediate_size": 9728,
          "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
          "head_dim": 128, "rope_theta": 5000000, "vocab_size": 151936})"},
      {"transformer", R"({"in_channels": 128, "context_in_dim": 2560, "hidden_size": 3072,
          "num_heads": 24, "depth": 12, "axes_dim": [16, 56, 56]})"},
      {"vae", R"({"hidden_size": 384})"},
      {"scheduler", R"({"shift": 6})"}};
}

}  // namespace

Family family() {
  const TrainedSizes trained{512, 2048, /*by_area=*/false};
  return {.name = "Mage-Flow",
          .pipeline_class = "MageFlowPipeline",
          .variants = {{"mage-flow", "microsoft/Mage-Flow", 20, 5, trained},
                       {"mage-flow-base", "microsoft/Mage-Flow-Base", 30, 5, trained},
                       {"mage-flow-turbo", "microsoft/Mage-Flow-Turbo", 4, 1, trained}},
          .create = create<MageFlow>,
          .full_size = full_size(),
          .infer = MageFlow::infer,
          .negative_prompt = " ",
          .truncates_pixels = true};
}

}  // namespace linocut::mage_flow
