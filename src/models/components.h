#pragma once

#include "core/components.h"
#include "image/resize.h"
#include "models/layers.h"

// What each part of a model does. Its weights are declared on construction, and filled later.
namespace linocut {

class Component {
 public:
  Component() = default;
  Component(const Component&) = delete;
  Component& operator=(const Component&) = delete;
  virtual ~Component() = default;
};

// What a vision tower makes of a picture, on the host.
struct Sight {
  Grid tokens;
  // BF16 rows: the tokens' embeddings, and then what each of the first layers adds to them.
  std::vector<std::vector<uint8_t>> layers;
};

class VisionTower : public Component {
 public:
  static constexpr const char* kRole = kVisionTower;

  // Of a picture without alpha.
  virtual Sight see(Context& context, const Image& image) const = 0;
};

// A picture, in the place of one of a prompt's tokens.
struct Inset {
  int token;
  std::shared_ptr<const Sight> sight;
};

class TextEncoder : public Component {
 public:
  static constexpr const char* kRole = kTextEncoder;

  virtual int width() const = 0;
  virtual int vocabulary() const = 0;
  // A row for each token but the first `dropped`.
  virtual Buffer encode(Context& context, std::span<const int32_t> tokens, int dropped,
                        std::span<const Inset> insets) const = 0;
};

class Autoencoder : public Component {
 public:
  static constexpr const char* kRole = kVae;

  virtual int latent_channels() const = 0;
  virtual int enlargement() const = 0;
  virtual bool has_alpha() const { return false; }
  virtual bool offers_f32() const { return false; }
  // From a latent of [channels, height, width], as the sampler leaves it, to FP32 RGB or RGBA in
  // [-1, 1]. More strips take less memory.
  virtual Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                        int strips) const = 0;
};

// Latents of [channels, height, width], as the sampler has them.
struct Posterior {
  std::vector<float> mean;
  std::vector<float> deviation;  // empty unless its reference takes a sample
};

class LatentEncoder : public Component {
 public:
  static constexpr const char* kRole = kVaeEncoder;

  // The sides are multiples of the enlargement. More strips take less memory.
  virtual Posterior encode(Context& context, const Image& image, int strips) const = 0;
};

// One forward pass, under way.
struct Pass : Stream {
  int sigma = 0;  // these two are places in Conditions
  int prompt = 0;
  Buffer text;  // where that is a stream of its own
};

// A picture that an instruction speaks of.
struct Reference {
  Buffer patches;  // of its latent
  Grid grid;
  int text_before;     // rows of each prompt, where prompts have none for their pictures
  std::string digest;  // of the latent
};

// All that the passes of one image can be asked about.
struct Conditions {
  std::span<const Buffer> prompts;
  Grid patches;
  std::span<const double> sigmas;
  std::span<const Reference> references;
};

// A transformer, with all that does not depend on the latent already computed. Latents and
// velocities are FP32 patches.
class Denoiser {
 public:
  virtual ~Denoiser() = default;
  virtual void embed(Context& context, const Tensor& latent, Pass& pass) const = 0;
  virtual void block(Context& context, int index, Pass& pass) const = 0;
  // Writes d latent / d sigma.
  virtual void head(Context& context, const Pass& pass, const Tensor& velocity) const = 0;
};

class Transformer : public Component {
 public:
  static constexpr const char* kRole = kTransformer;

  virtual std::unique_ptr<Denoiser> prepare(Context& context, const Conditions& given) const = 0;

  int width = 0;
  int depth = 0;
  int latent_channels = 0;
  int text_width = 0;
  int patch = 1;
  // Where its reference's rotary tables end, in patches and in rows of text.
  Grid largest{1 << 12, 1 << 12};
  int longest_text = 0;
};

// A family's description of one of its components.
struct Part {
  std::string role;
  // The published architecture's, for synthetic weights and for files that have none.
  std::string config;
  // The config of a component with these tensors, if they are of its kind. Where they have the
  // usual width it is the usual one, so that a file which has lost a block is not a smaller model.
  std::optional<Config> (*infer)(const Shapes& shapes, const Config& usual);
  std::function<std::unique_ptr<Component>(const Config&, WeightList&)> create;
};

template <typename Kind>
Part part(std::string config, const auto&... settings) {
  return {Kind::kRole, std::move(config), Kind::infer, [=](const Config& own, WeightList& list) {
            return std::make_unique<Kind>(own, settings..., list);
          }};
}

}  // namespace linocut
