#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace linocut {

// How a large linear layer is stored and run. docs/quantization.md compares them.
enum class Scheme : uint8_t { kNone, kAuto, kInt8, kFp8, kFp8Calibrated, kFp8WeightOnly, kNvfp4 };

// In the order of Scheme.
extern const std::span<const std::string_view> kSchemeNames;
std::string name_of(Scheme scheme);
std::optional<Scheme> scheme_named(std::string_view name);

struct CalibrationOptions {
  std::vector<std::string> prompts;  // at least two, or empty for the built-in ones
  std::optional<int> side;           // of their images
  std::optional<int> steps;
  std::optional<float> cfg;
  // Half of them are edits, if the model can. Quantizing while loading never has any.
  bool edits = true;
};

// Patterns are shell wildcards over names such as "transformer/layers.0.attention.to_q". Layers
// that share an input are decided together, so a pattern that matches one matches them all.
struct Quantization {
  struct Pin {
    std::string pattern;
    Scheme scheme;
  };

  Scheme transformer = Scheme::kNone;  // kNone leaves each layer as its file has it
  Scheme text_encoder = Scheme::kNone;
  std::vector<std::string> include;  // if there are any, all other layers stay dense
  std::vector<std::string> exclude;
  std::vector<Pin> pins;           // these come before all else, and the last that matches wins
  double error_budget = 0.04;      // for kAuto and kInt8, as a share of a layer's output
  double attention_budget = 0.03;  // the same for 8-bit attention
  CalibrationOptions calibration;
};

// Lines, JSON, or a table with a column of prompts, from a file, a pipe or "-".
std::vector<std::string> read_prompts(const std::filesystem::path& path);

}  // namespace linocut
