#pragma once

#include "core/config.h"
#include "models/vae/blocks.h"

// What the two halves of diffusers' AutoencoderKL and AutoencoderKLFlux2 share.
namespace linocut::kl {

// The second one's latent is folded into squares of four cells, with a mean and a variance for each
// channel.
bool is_folded(const Config& config);

// From the image's end.
std::vector<int> read_widths(const Config& config, const std::string& key, int groups);
void allow_original_names(WeightList& list, int stages);
void declare(vae::Middle& middle, const Config& config, const std::string& name, int width,
             int groups, WeightList& list);

// Between the network's latent and the sampler's.
class Space {
 public:
  // network's = sampler's * scale + shift
  struct Scaling {
    std::vector<float> scales, shifts;
  };

  Space(const Config& config, WeightList& list);

  int channels() const { return channels_; }
  int fold() const { return fold_; }
  // By the sampler's channels.
  Scaling scaling(const Context& context) const;
  // The sampler's channel and cell for one of the network's values. `grid` is the sampler's.
  std::pair<int, int64_t> place_of(int channel, int x, int y, Grid grid) const {
    const int bits = fold_ - 1;
    return {(channel * fold_ + (y & bits)) * fold_ + (x & bits),
            int64_t{y >> bits} * grid.width + (x >> bits)};
  }

 private:
  int channels_;
  int fold_ = 1;
  float scale_ = 1;
  float shift_ = 0;
  float variance_eps_ = 0;
  StoredTensor means_, variances_;
};

}  // namespace linocut::kl
