#pragma once

#include <vector>

#include "core/file.h"
#include "evaluate/distances/features.h"
#include "linocut/observer.h"

namespace linocut {

// A layer of AlexNet, and the weight that LPIPS gives each of its channels.
struct LpipsStage {
  bool pools_first;
  RectifiedConvolution convolution;
  std::vector<float> channel_weights;
};

// From a safetensors file, a folder with the official files or, for an empty path, their sources.
std::vector<LpipsStage> read_lpips_stages(const fs::path& path, Observer& observer);

}  // namespace linocut
