#pragma once

#include "core/config.h"
#include "models/vae/blocks.h"

// What the two halves of AutoencoderKLQwenImage21 share: a video autoencoder, run on a single
// frame.
namespace linocut::qwen_image {

// network's latent = sampler's * deviation + mean
struct Statistics {
  explicit Statistics(const Config& config);

  int channels() const { return means.size(); }

  std::vector<double> means, deviations;
};

// From the image's end.
std::vector<int> read_widths(const Config& config, int base);
// Of the shortcut between a stage and the next smaller: 8 where a video's frames would halve too.
int read_phases(const Config& config, int stage);
// For a half whose stages go "up" or "down", and have so many resnets.
WeightList::Naming wan_naming(const std::string& way, int resnets);
void declare(vae::Middle& middle, const std::string& name, int width, WeightList& list);

}  // namespace linocut::qwen_image
