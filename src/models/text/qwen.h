#pragma once

#include "models/components.h"
#include "models/text/mixer.h"

namespace linocut {

// The language model of Qwen3, Qwen3-VL or Qwen3.5, as a text encoder. With text alone, their
// multimodal rotary embedding is the ordinary one.
class QwenEncoder final : public TextEncoder {
 public:
  enum class Output : uint8_t {
    kLastLayerButOne,  // the last is then never loaded
    kLastLayer,
    kNormalized,
  };

  struct Use {
    std::string model_type;
    Output output;
    bool coarse_rotary = false;  // its frequencies are rounded to BF16
    // A picture's tokens stand on a grid and give no rows. Without this they are as words are.
    bool pictures_apart = false;
  };

  QwenEncoder(const Config& whole, const Use& use, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& usual);

  int width() const override { return width_; }
  int vocabulary() const override { return vocabulary_; }
  Buffer encode(Context& context, std::span<const int32_t> tokens, int dropped,
                std::span<const Inset> insets) const override;

 private:
  struct Block {
    Tensor mixer_gain, mlp_gain;
    std::unique_ptr<Mixer> mixer;
    Layer gate_up, down;
  };

  int width_;
  int vocabulary_;
  float eps_;
  std::vector<float> frequencies_;
  bool pictures_apart_;
  std::vector<int> sections_{24, 20, 20};  // how many of the frequencies each axis gets
  StoredTensor embeddings_;
  std::vector<Block> blocks_;
  Tensor final_gain_;  // optional
};

}  // namespace linocut
