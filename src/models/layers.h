#pragma once

#include "core/config.h"
#include "formats/shapes.h"
#include "models/products.h"
#include "weights/weight_list.h"

// Steps that families share. Each takes its input by value, and so frees it as early as it can.
namespace linocut {

// Reads a width that the row-wise operations can take.
int read_width(const Config& config, const std::string& key, int most = op::kMaxRowWidth,
               std::optional<int> fallback = {});
// Heads that share out a width, each with a key head of its own.
op::Heads read_heads(const Config& config, const std::string& key, int width);

// With a gain and a bias.
void declare_layer_norm(WeightList& list, op::Norm& to, const std::string& name, int width,
                        float eps);

// The residual stream. A block's last branch may wait to join it in the next block's first pass.
struct Stream {
  Buffer x;
  Buffer branch;
  op::Norm branch_norm;

  op::RowPass through(const op::Norm& norm = {}) const { return {x, {branch, branch_norm}, norm}; }
};

// layer(x)
Buffer project(Context& context, Buffer x, const Layer& layer, DType type = DType::kBf16);
// stream += gate * layer(x)
void add_projection(Context& context, Buffer x, const Layer& layer, const Tensor& stream,
                    const Tensor& gate = {});

// These take an input that is already in the layer's form.
void linear_into(Context& context, const Tensor& input, const Layer& layer, const Tensor& out);
Buffer linear(Context& context, Buffer input, const Layer& layer, DType type = DType::kBf16,
              bool gelu = false);
Buffer gated_units(Context& context, Buffer input, const Layer& layer,
                   op::Gating gating = op::Gating::kSilu);

// The layer that gives queries, keys and values, and the norms of its heads.
struct QkvLayer {
  Layer layer;
  Tensor query_gain, key_gain;
  op::Heads heads;
  float eps = 0;

  // The layer is declared already. `packable` says that it feeds attention over an image.
  void declare_heads(WeightList& list, const op::Heads& shape, const std::string& query_norm,
                     const std::string& key_norm, float norm_eps, bool packable, float addend = 0);
};

// Tokens that join an attention from elsewhere, with their heads ready-made.
struct Guests {
  Tensor qkv;
  bool ask = false;   // they get rows of the result too
  op::Prefix prefix;  // many more, which stay where they are
};

Buffer project_heads(Context& context, Buffer input, const QkvLayer& qkv, const op::Rotary& rotary);
Buffer causal_attention(Context& context, const Tensor& heads_of_tokens, const op::Heads& heads,
                        const op::Prefix& prefix = {});
// Both steps, in 8 bits if the request says so.
Buffer full_attention(Context& context, Buffer input, const QkvLayer& qkv, const op::Rotary& rotary,
                      const Guests& guests = {}, bool causal = false);

Buffer map(Context& context, const Tensor& x, op::Function function, DType type = DType::kBf16);

}  // namespace linocut
