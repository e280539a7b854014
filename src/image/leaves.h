#pragma once

#include "core/grid.h"
#include "linocut/image.h"

namespace linocut {

// A stand-in for a photo: discs of all sizes that hide each other, which have a photo's edges and
// spectrum (Lee, Mumford and Huang, 2001).
Input dead_leaves(Grid size, uint32_t seed);

}  // namespace linocut
