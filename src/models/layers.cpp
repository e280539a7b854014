#include "models/layers.h"

#include "models/prefix.h"

#include <fmt/format.h>

namespace linocut {
namespace {

op::HeadRotation rotation_of(const QkvLayer& qkv, const op::Rotary& rotary) {
  return {qkv.heads, qkv.query_gain, qkv.key_gain, qkv.eps, rotary};
}

}  // namespace

int read_width(const Config& config, const std::string& key, int most,
               std::optional<int> fallback) {
  const int width = config.integer(key, op::kWidthMultiple, most, fallback);
  if (width % op::kWidthMultiple != 0) {
    config.refuse(key, fmt::format("a multiple of {}", op::kWidthMultiple));
  }
  return width;
}

op::Heads read_heads(const Config& config, const std::string& key, int width) {
  const int count = config.integer(key, 1, width);
  if (width % (count * op::kWidthMultiple) != 0 || width / count > op::kHeadDim) {
    config.refuse(key, "a number of heads whose width is a multiple of 8, up to 128");
  }
  return {count, count, width / count};
}

void declare_layer_norm(WeightList& list, op::Norm& to, const std::string& name, int width,
                        float eps) {
  to = {.eps = eps, .centred = true};
  list.vector(to.gain, name + ".weight", {width});
  list.vector(to.bias, name + ".bias", {width});
}

void linear_into(Context& context, const Tensor& input, const Layer& layer, const Tensor& out) {
  run_product(context, layer, input, op::Linear{.out = out});
}

Buffer linear(Context& context, Buffer input, const Layer& layer, DType type, bool gelu) {
  Buffer out = context.make(type, input.rows, layer.weight.rows);
  run_product(context, layer, input, op::Linear{.out = out, .gelu = gelu});
  input.release();
  return out;
}

Buffer project(Context& context, Buffer x, const Layer& layer, DType type) {
  return linear(context, input_for(context, layer, std::move(x)), layer, type);
}

void add_projection(Context& context, Buffer x, const Layer& layer, const Tensor& stream,
                    const Tensor& gate) {
  const Buffer input = input_for(context, layer, std::move(x));
  run_product(context, layer, input, op::Linear{.out = stream, .accumulate = true, .gate = gate});
}

Buffer gated_units(Context& context, Buffer input, const Layer& layer, op::Gating gating) {
  Buffer hidden = context.make(input.rows, layer.weight.rows / 2);
  run_product(context, layer, input, op::GatedLinear{.out = hidden, .gating = gating});
  input.release();
  return hidden;
}

void QkvLayer::declare_heads(WeightList& list, const op::Heads& shape,
                             const std::string& query_norm, const std::string& key_norm,
                             float norm_eps, bool packable, float addend) {
  heads = shape;
  eps = norm_eps;
  if (packable && heads.dim == op::kHeadDim) list.mark_packable();
  list.vector(query_gain, query_norm + ".weight", {heads.dim}, addend);
  list.vector(key_gain, key_norm + ".weight", {heads.dim}, addend);
}

Buffer project_heads(Context& context, Buffer input, const QkvLayer& qkv,
                     const op::Rotary& rotary) {
  Buffer out = context.make(input.rows, qkv.heads.qkv_width());
  run_product(context, qkv.layer, input,
              op::QkvLinear{.rotation = rotation_of(qkv, rotary), .out = out});
  input.release();
  return out;
}

Buffer causal_attention(Context& context, const Tensor& heads_of_tokens, const op::Heads& heads,
                        const op::Prefix& prefix) {
  Buffer mixed = context.make(heads_of_tokens.rows, heads.queries * heads.dim);
  context.run(op::Attention{heads_of_tokens, heads, /*causal=*/true, mixed, false, prefix});
  return mixed;
}

Buffer full_attention(Context& context, Buffer input, const QkvLayer& qkv, const op::Rotary& rotary,
                      const Guests& guests, bool causal) {
  const op::Heads& heads = qkv.heads;
  const auto attend = [&](bool packed) {
    // Packing centres and scales all keys together, and those that ask need rows beside the others.
    const bool joins = packed || guests.ask || !guests.prefix.heads.empty();
    op::Prefix prefix = joins ? guests.prefix : op::Prefix{keys_and_values(guests.qkv, heads)};
    Buffer for_a_trial;
    if (packed && !prefix.heads.empty() && !prefix.is_packed()) {
      const PrefixRoom room(prefix.heads.rows, heads, packed);
      for_a_trial = context.make(DType::kU8, 1, room.bytes());
      prefix = room.at(for_a_trial.data);
      store_prefix(context, guests.prefix.heads, prefix);
    }
    const int64_t tokens = input.rows + (joins ? guests.qkv.rows : 0);
    const Buffer memory =
        context.make(round_up(tokens, packed ? op::kPackedPadding : 1), heads.qkv_width());
    const Tensor all = memory.slice_rows(0, tokens);
    Buffer mixed = context.make(guests.ask ? tokens : input.rows, heads.queries * heads.dim);
    run_product(context, qkv.layer, input,
                op::QkvLinear{{},
                              {},
                              rotation_of(qkv, rotary),
                              all,
                              packed,
                              joins ? guests.qkv : Tensor(),
                              prefix.key_centre});
    context.run(op::Attention{all, heads, causal, mixed, packed, prefix});
    return mixed;
  };
  Buffer mixed = attend(context.packs(qkv.layer));
  if (context.hooks() != nullptr) {
    context.hooks()->see_attention(context, qkv.layer, mixed, [&] { return attend(true); });
  }
  input.release();
  return mixed;
}

Buffer map(Context& context, const Tensor& x, op::Function function, DType type) {
  Buffer out = context.make(type, x.rows, x.cols);
  context.run(op::Map{.x = x, .function = function, .out = out});
  return out;
}

}  // namespace linocut
