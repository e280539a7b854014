#pragma once

#include "catalog/comfy_folder.h"
#include "catalog/location.h"

namespace linocut {

// A path that exists, a name in ComfyUI's loras/ with or without its folders and extension, or a
// hub id.
Location find_lora(const std::string& name, const std::optional<ComfyFolder>& comfy,
                   Observer& observer);

}  // namespace linocut
