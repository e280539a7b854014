#pragma once

#include "ops/context.h"

// Runs a layer whatever its form: packed or not, in one piece or in segments, with or without
// LoRAs. Each takes the layer, its input in the form of Layer::input, and an operation to fill them
// into.
namespace linocut {

// Runs the pass, with its output in the form that the layer takes. Further copies lie past its
// rows.
Buffer input_for(Context& context, const Layer& layer, op::RowPass pass);
// The same for a finished tensor, which is passed on as it is where nothing would change.
Buffer input_for(Context& context, const Layer& layer, Buffer x);

void run_product(Context& context, const Layer& layer, const Tensor& input, const op::Linear& op);
void run_product(Context& context, const Layer& layer, const Tensor& input,
                 const op::GatedLinear& op);
void run_product(Context& context, const Layer& layer, const Tensor& input, op::QkvLinear op);

}  // namespace linocut
