#pragma once

#include "core/json.h"
#include "formats/stored.h"

// Unsloth's prequantized files: torchao's tensors, with a format tag and a description.
namespace linocut {

// For a set whose torchao tensors have their encodings. A text encoder's tensors are another
// dialect's, so its tag is only kept, as metadata["unsloth_format"].
void apply_unsloth(TensorSet& set, const std::string& format, const Json& description);

// The same from a safetensors header, if it has a tag.
void read_unsloth_header(TensorSet& set);

}  // namespace linocut
