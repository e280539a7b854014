#pragma once

#include "weights/binding.h"

// Quantizes a weight that may have been quantized before, and has changed a little since. Rounding
// it to the same grid would undo any change below half a step. So each row gets a grid of its own,
// on which the old values fall anywhere, and a change of any size survives on average.
namespace linocut {

// The type that holds a change to this layer, and runs as fast as the layer does. Four bits cannot.
DType type_for_changes(const Layer& layer);

// Makes a dense binding give codes of its weight's type, which type_for_changes() has chosen.
void requantize(Binding& binding, DType type);

}  // namespace linocut
