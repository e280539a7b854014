#pragma once

#include "linocut/pipeline.h"
#include "linocut/verification.h"

namespace linocut {

struct VerifyOptions {
  // linocut's own, or another program's file or folder.
  std::filesystem::path checkpoint;
  // The dense model that it was made from. Without one, only the files are checked.
  std::optional<ModelSource> against;
  std::string device = "auto";
  std::vector<std::string> prompts;  // empty for the built-in ones
  Request request;                   // their size, steps and guidance
  // Measure the layers for which the receipt has no error.
  bool measure_layers = false;

  double max_lpips = 0.02;
  std::filesystem::path lpips_weights;
  std::optional<double> max_velocity_error;  // by default, the budget of the checkpoint's scheme
  double max_load_ratio = 0.75;
  std::map<std::string, std::string> sha256;  // as in ModelSource
};

// A damaged file is an Error. A missed limit is a failed check. Each path is measured in a process
// of its own.
Verification verify(const VerifyOptions& options, Observer& observer);

}  // namespace linocut
