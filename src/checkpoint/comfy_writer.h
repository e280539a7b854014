#pragma once

#include "core/file.h"
#include "linocut/observer.h"
#include "weights/binding.h"

namespace linocut {

// A dense layer, rounded as ComfyUI's FP8 is, which has one scale for all its rows.
BoundLayer in_comfy_fp8(BoundLayer layer, Observer& observer);

// Writes a component as one safetensors file with ComfyUI's names and markers, whole or not at all.
// Any smoothing must be foldable.
void write_comfy(const WeightList& list, BoundComponent component, const fs::path& path,
                 bool replace, Observer& observer);

}  // namespace linocut
