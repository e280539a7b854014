#pragma once

#include <filesystem>
#include <memory>

#include "linocut/image.h"
#include "linocut/observer.h"

// Distances between two images of one size. Those with alpha are laid over black and over white,
// and the greater distance counts.
namespace linocut {

// In dB. Infinite for equal pixels.
double psnr(const Image& a, const Image& b);
// Of Wang et al. (2004): an 11x11 Gaussian window of sigma 1.5, wherever it fits whole, averaged
// over R, G and B.
double ssim(const Image& a, const Image& b);

// LPIPS 0.1 on AlexNet, for images of at least 31x31.
class Lpips {
 public:
  // `weights` is a safetensors file, or a folder with the two official files. An empty path takes
  // the official weights, which are downloaded once. The observer must outlive this object.
  Lpips(const std::filesystem::path& weights, Observer& observer);
  ~Lpips();

  double distance(const Image& a, const Image& b) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace linocut
