#include "models/rotary.h"

#include <algorithm>
#include <cmath>

namespace linocut {

RotaryTable::RotaryTable(Context& context, Axes widths, double theta, op::Pairing pairing,
                         int64_t tokens, const std::function<Axes(int)>& position_of)
    : widths_(widths), pairing_(pairing) {
  positions_ = context.upload(DType::kF32, tokens, 3, [&](int64_t token, std::span<float> to) {
    const Axes position = position_of(token);
    std::copy(position.begin(), position.end(), to.begin());
  });
  const int pairs = (widths[0] + widths[1] + widths[2]) / 2;
  frequencies_ = context.upload(DType::kF32, 1, pairs, [&](int64_t, std::span<float> to) {
    auto next = to.begin();
    for (const int width : widths) {
      for (int j = 0; j < width / 2; ++j) *next++ = std::pow(theta, -2.0 * j / width);
    }
  });
}

op::Rotary RotaryTable::of_tokens(int64_t first, int64_t count) const {
  return {positions_.slice_rows(first, count), frequencies_, widths_[0] / 2,
          (widths_[0] + widths_[1]) / 2, pairing_};
}

}  // namespace linocut
