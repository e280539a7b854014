#pragma once

#include "checkpoint/config.h"
#include "ops/context.h"

// Steps that families share. Each takes its input by value, and so frees it as early as it can.
namespace linocut {

// Reads a width that the row-wise operations can take.
int read_width(const Config& config, const std::string& key, int most = op::kMaxRowWidth);

// Runs the pass, with its output in the form that the layer takes.
Buffer input_for(Context& context, const Layer& layer, op::RowPass pass);
// The same for a finished BF16 tensor, which is passed on as it is to a dense layer.
Buffer input_for(Context& context, const Layer& layer, Buffer x);

// out = layer(input) + residual
void run_linear(Context& context, const Tensor& input, const Layer& layer, const Tensor& out,
                const Tensor& residual = {});
// layer(x)
Buffer project(Context& context, Buffer x, const Layer& layer, DType type = DType::kBf16);

Buffer self_attention(Context& context, Buffer input, const Layer& qkv_layer,
                      const op::HeadRotation& rotation, bool causal);

// silu(gate(input)) * up(input)
Buffer gated_units(Context& context, Buffer input, const Layer& gate_up);

Buffer map(Context& context, const Tensor& x, op::Function function, DType type = DType::kBf16);

}  // namespace linocut
