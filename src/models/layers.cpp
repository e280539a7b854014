#include "models/layers.h"

#include <fmt/format.h>

namespace linocut {
namespace {

// The weight in its input's type. One that is stored otherwise is expanded for this one use.
Buffer weight_for(Context& context, const Layer& layer, const Tensor& input) {
  if (LayerHooks* hooks = context.hooks()) {
    hooks->see_input(context, layer, input);
    return hooks->fetch_weight(context, layer);
  }
  if (layer.weight.type == input.type) return Buffer(layer.weight);
  Buffer expanded = context.make(input.type, layer.weight.rows, layer.weight.cols);
  context.run(op::Expand{layer.weight, expanded});
  return expanded;
}

}  // namespace

int read_width(const Config& config, const std::string& key, int most) {
  const int width = config.integer(key, op::kWidthMultiple, most);
  if (width % op::kWidthMultiple != 0) {
    config.refuse(key, fmt::format("multiples of {}", op::kWidthMultiple));
  }
  return width;
}

Buffer input_for(Context& context, const Layer& layer, op::RowPass pass) {
  Buffer input = context.make(layer.input.type, pass.x.rows, pass.x.cols);
  pass.out = input;
  pass.form = layer.input;
  context.run(pass);
  return input;
}

Buffer input_for(Context& context, const Layer& layer, Buffer x) {
  if (layer.input.type != x.type) x = input_for(context, layer, op::RowPass{.x = x});
  return x;
}

void run_linear(Context& context, const Tensor& input, const Layer& layer, const Tensor& out,
                const Tensor& residual) {
  const Buffer weight = weight_for(context, layer, input);
  context.run(op::Linear{input, {weight, layer.bias}, out, residual});
}

Buffer project(Context& context, Buffer x, const Layer& layer, DType type) {
  const Buffer input = input_for(context, layer, std::move(x));
  Buffer out = context.make(type, input.rows, layer.weight.rows);
  run_linear(context, input, layer, out);
  return out;
}

Buffer self_attention(Context& context, Buffer input, const Layer& qkv_layer,
                      const op::HeadRotation& rotation, bool causal) {
  const op::Heads& heads = rotation.heads;
  const Buffer weight = weight_for(context, qkv_layer, input);
  const auto attend = [&](bool packed) {
    const Buffer qkv =
        context.make(round_up(input.rows, packed ? op::kPackedPadding : 1), heads.qkv_width());
    Buffer mixed = context.make(input.rows, heads.queries * heads.dim);
    context.run(op::QkvLinear{input, weight, rotation, qkv, packed});
    context.run(op::Attention{qkv, heads, causal, mixed, packed});
    return mixed;
  };
  Buffer mixed = attend(qkv_layer.eight_bit_attention);
  if (context.hooks() != nullptr) {
    context.hooks()->see_attention(context, qkv_layer, mixed, [&] { return attend(true); });
  }
  input.release();
  return mixed;
}

Buffer gated_units(Context& context, Buffer input, const Layer& gate_up) {
  Buffer hidden = context.make(input.rows, gate_up.weight.rows / 2);
  context.run(op::GatedLinear{input, weight_for(context, gate_up, input), hidden});
  input.release();
  return hidden;
}

Buffer map(Context& context, const Tensor& x, op::Function function, DType type) {
  Buffer out = context.make(type, x.rows, x.cols);
  context.run(op::Map{.x = x, .function = function, .out = out});
  return out;
}

}  // namespace linocut
