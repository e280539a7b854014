#pragma once

#include <cstdint>

#include "core/portable.h"

namespace linocut {

struct Grid {
  int width = 0;
  int height = 0;

  LINOCUT_SHARED int64_t cells() const { return int64_t{width} * height; }
  bool operator==(const Grid&) const = default;
};

}  // namespace linocut
