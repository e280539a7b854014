#pragma once

#include "models/model.h"

namespace linocut {

// What a request with `fast` leaves out: whole steps if it has many, or else half of each side in
// the first ones.
struct Shortcut {
  static constexpr int kLeastStepsToSkip = 20;

  int stride = 1;
  int coarse_steps = 0;
  Grid coarse;  // the image that those steps draw

  // Whether the model is asked at this one of so many steps.
  bool computes(int step, int steps) const;
  // As a share of the usual work, were that the same for every pixel.
  double work(int steps, Grid image) const;
};

// Of these levels, which fall to 0.
int steps_to_draw_coarsely(std::span<const double> levels);

// Between a latent and a smaller one that has its lowest frequencies, by the orthonormal DCT.
class CoarseStart {
 public:
  CoarseStart(Grid coarse, Grid fine, std::vector<float> fine_noise);

  // White noise stays white, with the same spread.
  const std::vector<float>& noise() const { return coarse_noise_; }

  // The fine latent that goes on from a coarse one at `sigma`, with `share` times the noise's other
  // frequencies. That thins the signal out, so it is at a higher level: `raised`.
  std::vector<float> enlarged(std::span<const float> coarse, double sigma, double share) const;
  double raised(double sigma) const { return sigma * gain(sigma); }

 private:
  double gain(double sigma) const;

  Grid coarse_, fine_;
  // Each has a row for each coarse place along its axis, and a column for each fine one.
  std::vector<float> down_, across_;
  std::vector<float> fine_noise_, coarse_noise_;
};

}  // namespace linocut
