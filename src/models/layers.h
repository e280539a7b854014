#pragma once

#include "checkpoint/config.h"
#include "ops/context.h"

// Steps that families share. Each takes its input by value, and so frees it as early as it can.
namespace linocut {

// Reads a width that the row-wise operations can take.
int read_width(const Config& config, const std::string& key, int most = op::kMaxRowWidth);

// Runs the pass, with its output in the type that `weight` takes.
Buffer input_for(Context& context, const Tensor& weight, op::RowPass pass);

// layer(x), after quantizing x if the layer is quantized.
Buffer project(Context& context, Buffer x, const Layer& layer, DType type = DType::kBf16);

Buffer self_attention(Context& context, Buffer input, const Tensor& qkv_weight,
                      const op::HeadRotation& rotation, bool causal);

// silu(gate(input)) * up(input)
Buffer gated_units(Context& context, Buffer input, const Tensor& gate_up_weight);

Buffer map(Context& context, const Tensor& x, op::Function function, DType type = DType::kBf16);

}  // namespace linocut
