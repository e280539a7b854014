#pragma once

#include <span>
#include <string>

#include "linocut/verification.h"

namespace linocut::report {

// A figure for each component: a bar for each layer's error, over a strip that shows its scheme.
std::string layer_plots(std::span<const LayerError> layers);

}  // namespace linocut::report
