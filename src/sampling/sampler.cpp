#include "sampling/sampler.h"

#include <algorithm>

namespace linocut {

namespace sampler {
extern const Sampler LINOCUT_SAMPLERS;
}

std::span<const Sampler> samplers() {
  using namespace sampler;
  static const Sampler all[] = {LINOCUT_SAMPLERS};
  return all;
}

Sum operator+(Sum a, const Sum& b) {
  for (const auto& [slot, weight] : b.terms) {
    const auto same = std::ranges::find_if(a.terms, [&](auto& own) { return own.first == slot; });
    (same == a.terms.end() ? a.terms.emplace_back(slot, 0) : *same).second += weight;
  }
  return a;
}

Sum operator*(double factor, Sum sum) {
  for (auto& term : sum.terms) term.second *= factor;
  return sum;
}

}  // namespace linocut
