#pragma once

#include "models/components.h"

namespace linocut {

class Model;

struct Blueprint {
  // Of a component, kScheduler or kIndex.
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
  int most_references = 0;  // that it edits from
};

struct Family {
  std::string name;
  std::string pipeline_class;  // in model_index.json
  std::vector<Variant> variants;
  std::vector<Part> parts;
  // Those that only pictures need. Each gets its host's config, and has none of its own.
  std::vector<Part> readers;
  std::string scheduler;  // the published config
  std::unique_ptr<Model> (*create)(const Family& family, const Blueprint& blueprint);
  std::string negative_prompt;                       // in place of an empty one
  std::string comfy_tokenizer = "qwen25_tokenizer";  // in ComfyUI's comfy/text_encoders/
  // From its reference pipeline's guidance scale to the usual one.
  float (*cfg_of)(float) = [](float scale) { return scale < 1 && scale >= 0 ? 1 : scale; };

  // Null for a role that has no weights.
  const Part* part(std::string_view role) const {
    const auto found = std::ranges::find(parts, role, &Part::role);
    return found == parts.end() ? nullptr : &*found;
  }
};

std::span<const Family> families();

}  // namespace linocut
