#include "models/layers.h"

#include <fmt/format.h>

namespace linocut {

int read_width(const Config& config, const std::string& key, int most) {
  const int width = config.integer(key, op::kWidthMultiple, most);
  if (width % op::kWidthMultiple != 0) {
    config.refuse(key, fmt::format("multiples of {}", op::kWidthMultiple));
  }
  return width;
}

Buffer input_for(Context& context, const Tensor& weight, op::RowPass pass) {
  Buffer input = context.make(weight.type, pass.x.rows, weight.cols);
  pass.out = input;
  context.run(pass);
  return input;
}

Buffer project(Context& context, Buffer x, const Layer& layer, DType type) {
  if (x.type != layer.weight.type) x = input_for(context, layer.weight, {.x = x});
  Buffer out = context.make(type, x.rows, layer.weight.rows);
  context.run(op::Linear{.x = x, .layer = layer, .out = out});
  x.release();
  return out;
}

Buffer self_attention(Context& context, Buffer input, const Tensor& qkv_weight,
                      const op::HeadRotation& rotation, bool causal) {
  const op::Heads& heads = rotation.heads;
  const Buffer qkv = context.make(input.rows, heads.qkv_width());
  context.run(op::QkvLinear{input, qkv_weight, rotation, qkv});
  input.release();
  Buffer mixed = context.make(qkv.rows, heads.queries * heads.dim);
  context.run(op::Attention{qkv, heads, causal, mixed});
  return mixed;
}

Buffer gated_units(Context& context, Buffer input, const Tensor& gate_up_weight) {
  Buffer hidden = context.make(input.rows, gate_up_weight.rows / 2);
  context.run(op::GatedLinear{input, gate_up_weight, hidden});
  input.release();
  return hidden;
}

Buffer map(Context& context, const Tensor& x, op::Function function, DType type) {
  Buffer out = context.make(type, x.rows, x.cols);
  context.run(op::Map{.x = x, .function = function, .out = out});
  return out;
}

}  // namespace linocut
