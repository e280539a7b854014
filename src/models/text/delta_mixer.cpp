// Qwen3.5's linear attention: a short causal convolution, and the gated delta rule.
#include "models/layers.h"
#include "models/text/mixer.h"

namespace linocut {
namespace {

class DeltaMixer final : public Mixer {
 public:
  DeltaMixer(const Config& config, int width, const std::string& name, WeightList& list)
      : key_heads_(config.integer("linear_num_key_heads", 1, 256)),
        key_dim_(read_width(config, "linear_key_head_dim", op::DeltaRule::kMaxDim)),
        heads_(config.integer("linear_num_value_heads", 1, 256)),
        dim_(read_width(config, "linear_value_head_dim", op::DeltaRule::kMaxDim)),
        taps_(config.integer("linear_conv_kernel_dim", 1, 64)) {
    if (heads_ % key_heads_ != 0) {
      config.refuse("linear_num_value_heads", "a multiple of linear_num_key_heads");
    }
    list.large_linear(
        in_, {name + "in_proj_qkv", name + "in_proj_z", name + "in_proj_a", name + "in_proj_b"},
        {qkv_width(), heads_ * dim_, heads_, heads_}, width);
    list.vector(filters_, name + "conv1d.weight", {qkv_width(), 1, taps_});
    list.vector(log_rate_, name + "A_log", {heads_});
    list.vector(decay_bias_, name + "dt_bias", {heads_});
    list.vector(gain_, name + "norm.weight", {dim_});
    list.large_linear(out_, {name + "out_proj"}, {width}, heads_ * dim_);
  }

  void add_to(Context& context, const Tensor& x, const op::Norm& norm,
              const op::Rotary& /*rotary*/) const override {
    const int tokens = x.rows;
    const int values = heads_ * dim_;
    const Buffer inputs = linear(context, input_for(context, in_, {.x = x, .norm = norm}), in_);
    const Tensor gates = inputs.slice_cols(qkv_width(), values);
    const Tensor decay = inputs.slice_cols(qkv_width() + values, heads_);
    const Tensor strength = inputs.slice_cols(qkv_width() + values + heads_, heads_);

    const Buffer qkv = context.make(tokens, qkv_width());
    context.run(op::DepthwiseConvolution{.x = inputs.slice_cols(0, qkv_width()),
                                         .grid = {tokens, 1},
                                         .taps = {taps_, 1},
                                         .before = {taps_ - 1, 0},
                                         .filters = filters_,
                                         .function = op::Function::kSilu,
                                         .out = qkv});
    const Buffer memory = context.make(1, int64_t{tokens} * values);
    const Tensor y = memory.with_cols(values);
    context.run(
        op::DeltaRule{qkv, key_heads_, key_dim_, decay, strength, log_rate_, decay_bias_, y});
    context.run(
        op::RowPass{.x = y.with_cols(dim_), .norm = {gain_, norm.eps}, .out = y.with_cols(dim_)});
    context.run(op::Map{gates, op::Function::kSilu, y, y});
    add_projection(context, Buffer(y), out_, x);
  }

 private:
  int qkv_width() const { return 2 * key_heads_ * key_dim_ + heads_ * dim_; }

  int key_heads_, key_dim_, heads_, dim_, taps_;
  Layer in_, out_;
  Tensor filters_, log_rate_, decay_bias_, gain_;
};

}  // namespace

std::unique_ptr<Mixer> make_delta_mixer(const Config& config, int width, const std::string& name,
                                        WeightList& list) {
  return std::make_unique<DeltaMixer>(config, width, name, list);
}

}  // namespace linocut
