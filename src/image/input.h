#pragma once

#include "core/grid.h"
#include "linocut/image.h"

namespace linocut {

// Upright, from its header alone.
Grid size_of(const Input& input);

// Of its size and pixels.
std::string digest_of(const Image& image);
// Equal for equal files, or for equal pixels.
std::string digest_of(const Input& input);

// With a file's bytes in memory.
Input held(Input input);

[[noreturn]] void fail_for(const Input& input, std::string_view cause);

}  // namespace linocut
