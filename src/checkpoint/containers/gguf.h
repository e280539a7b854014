#pragma once

#include "checkpoint/stored.h"
#include "core/file.h"

namespace linocut {

// Versions 2 and 3. Checks the header against the file, and reads no tensor. Names stay as they
// are, and shapes are outermost first. Of the metadata, only texts are kept.
TensorSet read_gguf(const fs::path& path);

}  // namespace linocut
