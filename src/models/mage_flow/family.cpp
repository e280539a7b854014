#include "models/mage_flow/decoder.h"
#include "models/mage_flow/transformer.h"
#include "models/model.h"
#include "models/text/qwen.h"

namespace linocut {
namespace {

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
  return {.name = "Mage-Flow",
          .pipeline_class = "MageFlowPipeline",
          .variants = {{"mage-flow", "microsoft/Mage-Flow", 20, 5, trained},
                       {"mage-flow-base", "microsoft/Mage-Flow-Base", 30, 5, trained},
                       {"mage-flow-turbo", "microsoft/Mage-Flow-Turbo", 4, 1, trained}},
          .parts = {encoder, mage_flow::transformer(),
                    part<mage_flow::Decoder>(R"({"hidden_size": 384})")},
          .scheduler = R"({"shift": 6})",
          .create = create<MageFlow>,
          .negative_prompt = " "};
}

}  // namespace linocut
