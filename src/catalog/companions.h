#pragma once

#include <string>

#include "catalog/model_files.h"
#include "models/model.h"

namespace linocut {

// Gives a lone transformer the text encoder, VAE and tokenizer that it lacks, from the ComfyUI that
// it lies in and from the files that it has, and says which. Fails if different models fit.
// Returns why files that might have served were passed over, as sentences.
std::string find_companions(const Family& family, const Variant* variant, ModelFiles& files);

}  // namespace linocut
