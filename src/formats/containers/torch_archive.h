#pragma once

#include "core/file.h"
#include "formats/stored.h"

namespace linocut {

// A state dict as torch.save has written it since PyTorch 1.6, bare or in Unsloth's wrapper.
// torchao's tensors come out with their encodings. Nothing is executed, and no weight is read.
TensorSet read_torch_archive(const fs::path& path);

}  // namespace linocut
