#pragma once

#include "sampling/sampler.h"
#include "sampling/shortcut.h"

namespace linocut {

// All that sampling will do, as moves between slots of memory. The first slot starts as the noise.
struct Plan {
  struct Move {
    enum Kind : uint8_t { kPredict, kAdd, kDraw, kShow, kEndStep } kind;
    int to = 0;
    std::vector<std::pair<int, double>> terms;  // to add or show, or the one latent to predict from
    int sigma = 0;
    int prompt = 0;
  };

  std::vector<double> sigmas;  // at which the model is asked
  std::vector<Move> moves;
  int steps = 0;
  int slots = 0;
  int result = 0;
};

// With a guidance scale above 1, the second prompt is the negative one. A step that the shortcut
// skips carries on the line through the last two velocities that were computed.
Plan make_plan(const Sampler& sampler, std::span<const double> levels, double guidance,
               const Shortcut& shortcut = {});

}  // namespace linocut
