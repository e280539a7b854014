#pragma once

#include "checkpoint/binding.h"
#include "core/file.h"
#include "linocut/observer.h"

namespace linocut {

// Refuses a scheme that ComfyUI's formats cannot hold.
void require_comfy_equivalent(Scheme scheme);

// Writes a component as one safetensors file with ComfyUI's names and markers, whole or not at all.
void write_comfy(const WeightList& list, const BoundComponent& component, const fs::path& path,
                 Observer& observer);

}  // namespace linocut
