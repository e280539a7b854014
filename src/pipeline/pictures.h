#pragma once

#include "requests/fields.h"

namespace linocut {

struct Picture : Result {
  uint64_t seed = 0;
};

// Hands over each image as it is finished.
inline void draw_series(const Series& series, Pipeline& pipeline,
                        const std::function<void(Picture)>& take) {
  Request next = series.request;
  next.seed = series.first_seed();
  for (int i = 0; i < series.count; ++i, ++next.seed) take({pipeline.generate(next), next.seed});
}

}  // namespace linocut
