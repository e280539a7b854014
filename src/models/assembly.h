#pragma once

#include <fmt/format.h>

#include <array>

#include "core/fail.h"
#include "models/model.h"
#include "models/text/qwen.h"

namespace linocut {

// A text encoder, a transformer and a decoder that have been checked against each other. A family
// adds its prompt template, its schedule and its limits.
template <typename Transformer, typename Decoder>
class Assembly : public Model {
 public:
  static std::optional<Config> infer(const std::string& component, const Shapes& shapes,
                                     const Config& usual) {
    if (component == "transformer") return Transformer::Weights::infer(shapes, usual);
    return component == "vae" ? Decoder::infer(shapes, usual) : QwenEncoder::infer(shapes, usual);
  }

  std::span<const Component> components() const override { return components_; }

  LatentLayout latent_layout(Grid image) const override {
    const int factor = decoder_.enlargement();
    return {weights_.latent_channels, {image.width / factor, image.height / factor}};
  }

  Buffer encode(Context& context, std::span<const int32_t> tokens) const override {
    return encoder_.encode(context, tokens);
  }

  std::unique_ptr<Denoiser> prepare(Context& context, std::span<const Buffer> prompts,
                                    const LatentLayout& layout,
                                    const Schedule& schedule) const override {
    return std::make_unique<Transformer>(context, weights_, prompts, layout.patches(), schedule);
  }

  Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                int strips) const override {
    return decoder_.decode(context, latent, grid, strips);
  }

 protected:
  Assembly(const Blueprint& blueprint, const QwenEncoder::Use& use)
      : components_{{{"text_encoder", WeightList()},
                     {"transformer", WeightList()},
                     {"vae", WeightList(blueprint.vae_type)}}},
        encoder_(blueprint.config("text_encoder"), use, components_[0].weights),
        weights_(blueprint.config("transformer"), components_[1].weights),
        decoder_(blueprint.config("vae"), components_[2].weights) {
    components_[1].weights.allow_prefixes(
        {"model.diffusion_model.", "diffusion_model.", "transformer."});
    if (blueprint.partial) return;
    if (blueprint.stand_in != "text_encoder" && encoder_.width() != weights_.text_width) {
      QwenEncoder::language_config(blueprint.config("text_encoder"))
          .refuse("hidden_size", fmt::format("{} with this transformer", weights_.text_width));
    }
    if (blueprint.stand_in != "vae" && decoder_.latent_channels() != weights_.latent_channels) {
      fail(
          "{}: its latent_channels come to {}, and the transformer gives {}. Use the model's own "
          "VAE.",
          blueprint.config("vae").origin(), decoder_.latent_channels(), weights_.latent_channels);
    }
    if (blueprint.vae_type == DType::kF32 && !Decoder::kOffersF32) {
      fail("{}: this decoder runs in BF16 only, as its reference does. Leave out --vae-dtype.",
           blueprint.config("vae").origin());
    }
  }

  std::array<Component, 3> components_;
  QwenEncoder encoder_;
  Transformer::Weights weights_;
  Decoder decoder_;
};

template <typename Family>
std::unique_ptr<Model> create(const Blueprint& blueprint) {
  return std::make_unique<Family>(blueprint);
}

}  // namespace linocut
