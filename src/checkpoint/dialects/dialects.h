#pragma once

#include "checkpoint/stored.h"
#include "core/file.h"

// Each dialect joins a quantized weight's tensors into one that has an Encoding, under the weight's
// own name, and takes out those that it has used. It leaves a set that is not its own untouched.
namespace linocut {

// `folder` holds the file, and any description of it.
void read_w8a8(TensorSet& set, const fs::path& folder);
void read_modelopt(TensorSet& set, const fs::path& folder);
void read_comfy(TensorSet& set);
// torchao's safetensors form. Its pickles are read with their container.
void read_flattened_torchao(TensorSet& set);

}  // namespace linocut
