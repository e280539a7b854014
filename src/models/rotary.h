#pragma once

#include <array>

#include "core/config.h"
#include "ops/context.h"

namespace linocut {

// How fast each pair of a head's channels turns, along each of up to three axes.
using RotaryAxes = std::array<std::vector<float>, 3>;

// Within an axis of `width` channels, pair j turns by theta^(-2j / width), in BF16 if coarse.
std::vector<float> rotary_frequencies(int width, double theta, bool coarse = false);

// From three widths that add up to a head's.
RotaryAxes read_rotary_axes(const Config& config, const std::string& key, int head_dim,
                            double theta);

// The rotary embedding of one sequence.
class RotaryTable {
 public:
  using Position = std::array<double, 3>;

  RotaryTable(Context& context, const RotaryAxes& axes, op::Pairing pairing, int64_t tokens,
              const std::function<Position(int token)>& position_of);

  op::Rotary of_tokens(int64_t first, int64_t count) const;

 private:
  Buffer positions_;
  Buffer frequencies_;
  op::Rotary rotary_;
};

// Where a cell stands when the grid's middle is the origin.
inline RotaryTable::Position centred_position(int first_axis, Grid grid, int cell) {
  const int row = cell / grid.width - (grid.height + 1) / 2;
  const int col = cell % grid.width - (grid.width + 1) / 2;
  return {1.0 * first_axis, 1.0 * row, 1.0 * col};
}

}  // namespace linocut
