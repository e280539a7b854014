#pragma once

#include "formats/stored.h"

namespace linocut {

// ComfyUI's weights of three to six bits, as the INT8 rows that it multiplies by. Each code selects
// a level, and each `group` of columns scales its levels. It takes out the weight and its parts.
StoredTensor grouped_int8_matrix(TensorSet& set, const std::string& name, int64_t group);

}  // namespace linocut
