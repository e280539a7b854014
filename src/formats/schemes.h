#pragma once

#include "core/tensor.h"
#include "linocut/quantization.h"

namespace linocut {

// How much of the model must run to find a layer's smoothing. INT8 has only to know the large
// channels, where the others' statistics have to be close.
enum class Calibration : uint8_t { kNone, kBrief, kWhole };

struct SchemeRow {
  std::string_view name;
  Form form;
  Calibration calibration = Calibration::kNone;
  bool rotated = false;
  bool in_comfy = false;           // ComfyUI has its like
  std::optional<Scheme> fallback;  // for a layer that is over the error budget
};

const SchemeRow& row_of(Scheme scheme);

// The width of its Hadamard groups, in a layer of so many inputs.
int rotation_of(Scheme scheme, int64_t inputs);

}  // namespace linocut
