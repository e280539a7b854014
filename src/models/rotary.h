#pragma once

#include <array>

#include "ops/context.h"

namespace linocut {

// The rotary embedding of one sequence. Within an axis of `width` channels, pair j turns by
// position * theta^(-2j / width).
class RotaryTable {
 public:
  using Axes = std::array<int, 3>;

  RotaryTable(Context& context, Axes widths, double theta, op::Pairing pairing, int64_t tokens,
              const std::function<Axes(int token)>& position_of);

  op::Rotary of_tokens(int64_t first, int64_t count) const;

 private:
  Buffer positions_;
  Buffer frequencies_;
  Axes widths_;
  op::Pairing pairing_;
};

}  // namespace linocut
