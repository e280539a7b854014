#pragma once

#include <filesystem>
#include <memory>

#include "linocut/image.h"
#include "linocut/observer.h"

// Distances between two images of one size.
namespace linocut {

// In dB. Infinite for equal pixels.
double psnr(const Image& a, const Image& b);
double ssim(const Image& a, const Image& b);

// LPIPS 0.1 on AlexNet.
class Lpips {
 public:
  // An empty path takes the official weights, which are downloaded once.
  Lpips(const std::filesystem::path& weights, Observer& observer);
  ~Lpips();

  double distance(const Image& a, const Image& b) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace linocut
