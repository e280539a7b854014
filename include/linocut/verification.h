#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "linocut/image.h"

// What `verify` found.
namespace linocut {

struct Check {
  std::string name;    // such as "velocity"
  std::string detail;  // a sentence, with the value and its limit
  bool passed = false;
};

// Layers that share an input count as one.
struct LayerError {
  std::string component;  // "transformer" or "text_encoder"
  std::string name;       // of its first layer, such as "layers.3.attention.to_q"
  std::string scheme;     // "none", "int8", "fp8", "fp8-calibrated", "fp8-weight-only" or "nvfp4"
  std::optional<double> error;  // as a share of its output, if it was measured
};

// One way to get the model onto the device.
struct PathFigures {
  std::string name;  // "dense", "at load" or "checkpoint"
  int64_t file_bytes = 0;
  int64_t transformer_load_peak_bytes = 0;  // less the empty process
  int64_t peak_bytes = 0;
  double load_s = 0;         // of one load, from files that may or may not have been cached
  double step_s = 0;         // the least of several images'
  double step_spread_s = 0;  // from there to the most
};

struct ImagePair {
  std::string prompt;
  Image dense;
  Image checkpoint;
  double psnr = 0;
  double ssim = 0;
  std::optional<double> lpips;
};

struct Drawing {
  std::string name;  // "every step", "fast" or "fewer steps"
  int steps = 0;
  double seconds = 0;
  Image image;
  // From the first of its trial.
  double psnr = 0;
  std::optional<double> lpips;
};

// What `fast` does to one prompt's picture.
struct ShortcutTrial {
  std::string prompt;
  std::vector<Drawing> drawings;
};

// Without a dense model to measure against, `paths` and `images` are empty.
struct Verification {
  std::string checkpoint;  // its folder's name
  std::string source;      // the model that it was made from
  std::string scheme;
  std::string device_name;
  std::vector<Check> checks;
  std::vector<LayerError> layers;  // in the model's order
  std::optional<double> velocity_error;
  std::vector<PathFigures> paths;
  std::vector<ImagePair> images;
  std::vector<ShortcutTrial> shortcuts;  // if the request has `fast`

  bool passed() const {
    for (const Check& check : checks) {
      if (!check.passed) return false;
    }
    return true;
  }
};

// One self-contained page.
std::string to_html(const Verification& verification);

}  // namespace linocut
