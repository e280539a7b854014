#pragma once

#include "linocut/image.h"
#include "models/model.h"

namespace linocut {

// A linear map from a patch of the latent to its mean colours, in squares of eight pixels.
class PreviewMap {
 public:
  // By ridge regression, on what the model's own VAE makes of random latents.
  PreviewMap(Context& context, const Model& model);

  Image show(Context& context, const Tensor& patches, Grid grid, const Fault& fault) const;

 private:
  int across_;  // squares in a patch's side
  int features_;
  std::vector<double> rows_;  // for each colour of each square: its weights, and then its bias
};

}  // namespace linocut
