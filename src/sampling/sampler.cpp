#include "sampling/sampler.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.h"

namespace linocut {

namespace sampler {
extern const Sampler LINOCUT_SAMPLERS;
}

static std::vector<const Sampler*> all_samplers() {
  using namespace sampler;
  return [](const auto&... each) { return std::vector{&each...}; }(LINOCUT_SAMPLERS);
}

std::vector<std::string> sampler_names() {
  std::vector<std::string> names;
  for (const Sampler* sampler : all_samplers()) names.emplace_back(sampler->name);
  return names;
}

const Sampler& sampler_named(const std::string& name) {
  for (const Sampler* sampler : all_samplers()) {
    if (sampler->name == (name.empty() ? "euler" : name)) return *sampler;
  }
  fail("{:?} is not a sampler. Choose from {}.", name, fmt::join(sampler_names(), ", "));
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
