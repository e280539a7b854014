#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/elements.h"

namespace linocut {

std::vector<float> rotary_frequencies(int width, double theta, bool coarse) {
  std::vector<float> frequencies(width / 2);
  for (int j = 0; j < width / 2; ++j) {
    const float exact = std::pow(theta, -2.0 * j / width);
    frequencies[j] = coarse ? from_bf16(to_bf16(exact)) : exact;
  }
  return frequencies;
}

RotaryAxes read_rotary_axes(const Config& config, const std::string& key, int head_dim,
                            double theta) {
  const std::vector<int> widths = config.integers(key, 2, head_dim);
  if (widths.size() != 3 || std::reduce(widths.begin(), widths.end()) != head_dim ||
      widths[0] % 2 != 0 || widths[1] % 2 != 0) {
    config.refuse(key, "three even numbers that add up to the width of a head");
  }
  return {rotary_frequencies(widths[0], theta), rotary_frequencies(widths[1], theta),
          rotary_frequencies(widths[2], theta)};
}

RotaryTable::RotaryTable(Context& context, const RotaryAxes& axes, op::Pairing pairing,
                         int64_t tokens, const std::function<Position(int)>& position_of) {
  positions_ = context.upload(DType::kF32, tokens, 3, [&](int64_t token, std::span<float> to) {
    std::ranges::copy(position_of(token), to.begin());
  });
  const int second = axes[0].size();
  const int third = second + axes[1].size();
  frequencies_ = context.upload(DType::kF32, 1, third + axes[2].size(), [&](int64_t, auto to) {
    auto next = to.begin();
    for (const auto& axis : axes) next = std::ranges::copy(axis, next).out;
  });
  rotary_ = {positions_, frequencies_, second, third, pairing};
}

op::Rotary RotaryTable::of_tokens(int64_t first, int64_t count) const {
  op::Rotary part = rotary_;
  part.positions = positions_.slice_rows(first, count);
  return part;
}

}  // namespace linocut
