#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/shapes.h"
#include "checkpoint/weight_list.h"
#include "ops/context.h"

namespace linocut {

// A latent of [channels, height, width], which the denoiser sees as a row for each square patch.
struct LatentLayout {
  int channels = 0;
  Grid grid;
  int patch = 1;
  DType noise = DType::kF32;  // PyTorch draws other values in BF16

  int64_t size() const { return channels * grid.cells(); }
  Grid patches() const { return {grid.width / patch, grid.height / patch}; }
  int features() const { return channels * patch * patch; }

  // Calls visit(feature, index in the latent) over one patch. Channels vary fastest.
  void for_each_feature(int64_t token, auto visit) const {
    const int64_t corner = (token / patches().width * grid.width + token % patches().width) * patch;
    for (int cell = 0; cell < patch * patch; ++cell) {
      const int64_t pixel = corner + cell / patch * grid.width + cell % patch;
      for (int channel = 0; channel < channels; ++channel) {
        visit(cell * channels + channel, channel * grid.cells() + pixel);
      }
    }
  }
};

struct Schedule {
  std::vector<float> times;         // one more than there are steps, from noise to image
  std::vector<int> negative_skips;  // blocks that the negative prompt's pass leaves out

  int steps() const { return times.size() - 1; }
};

// The transformer, with all that does not depend on the latent already computed.
class Denoiser {
 public:
  virtual ~Denoiser() = default;
  // Writes d latent / d time under one of the prompts. Both tensors are FP32 patches.
  virtual void predict(Context& context, int step, int prompt, const Tensor& latent,
                       const Tensor& velocity) const = 0;
};

struct Component {
  std::string name;  // its folder
  WeightList weights;
};

struct Limits {
  int side_multiple = 0;
  Grid largest;
  int tokens = 0;  // a longer prompt is cut
  int vocabulary = 0;
  int dropped_tokens = 0;  // of the template, which never reach the transformer
  int fixed_steps = 0;     // if the model comes with one schedule
  // How many blocks the negative pass can choose to leave out from, and those that it usually does.
  int skippable_blocks = 0;
  std::vector<int> usual_skips;
};

// What the engine asks of a family. Its weights are declared on construction, and filled later.
class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  virtual std::span<const Component> components() const = 0;
  // The variant that the configs point to, or "".
  virtual std::string likely_variant() const = 0;
  virtual Limits limits() const = 0;

  virtual std::string apply_template(const std::string& prompt) const = 0;
  virtual LatentLayout latent_layout(Grid image) const = 0;
  // As in Schedule. Steps that would coincide may be merged.
  virtual std::vector<float> times(int steps, const LatentLayout& layout) const = 0;

  virtual Buffer encode(Context& context, std::span<const int32_t> tokens) const = 0;
  virtual std::unique_ptr<Denoiser> prepare(Context& context, std::span<const Buffer> prompts,
                                            const LatentLayout& layout,
                                            const Schedule& schedule) const = 0;
  // Gives FP32 RGB or RGBA in [-1, 1]. More strips take less memory.
  virtual Buffer decode(Context& context, std::span<const float> latent, Grid grid,
                        int strips) const = 0;
};

struct Blueprint {
  // Of a component, "scheduler" or kIndex.
  std::function<Config(const std::string&)> config;
  DType vae_type = DType::kBf16;
  bool partial = false;  // only one component is real, so they need not fit each other
  std::string stand_in;  // or this one alone is not

  static constexpr const char* kIndex = "model_index";
};

// The images that a model was trained on.
struct TrainedSizes {
  int least_side = 0;
  int most_side = 0;
  bool by_area = true;  // it is the square root of the area that is bounded, and not each side
};

// Variants share their shapes, and differ in how they are meant to be sampled.
struct Variant {
  std::string name;
  std::string repository;
  int steps = 0;
  float cfg = 1;
  TrainedSizes trained{512, 2048};
  int side = 1024;  // of the default image
  // For a model that knows only a few words: what it can draw, and prompts in those words.
  std::string description;
  std::vector<std::string> prompts;
  // Built-in configs that differ from the family's.
  std::map<std::string, std::string> configs;
};

struct Family {
  std::string name;
  std::string pipeline_class;  // in model_index.json
  std::vector<Variant> variants;
  std::unique_ptr<Model> (*create)(const Blueprint& blueprint);
  // The published architecture's configs, for synthetic weights and for files that have none.
  std::map<std::string, std::string> full_size;
  // The config of a component with these tensors, if they are of its kind. Where they have the
  // usual width it is the usual one, so that a file which has lost a block is not a smaller model.
  std::optional<Config> (*infer)(const std::string& component, const Shapes& shapes,
                                 const Config& usual);
  std::string negative_prompt;                       // in place of an empty one
  std::string comfy_tokenizer = "qwen25_tokenizer";  // in ComfyUI's comfy/text_encoders/
  bool truncates_pixels = false;
  // From its reference pipeline's guidance scale to the usual one.
  float (*cfg_of)(float) = [](float scale) { return scale < 1 && scale >= 0 ? 1 : scale; };
};

std::span<const Family> families();

}  // namespace linocut
