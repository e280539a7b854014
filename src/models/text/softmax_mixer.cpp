#include "models/layers.h"
#include "models/text/mixer.h"

namespace linocut {
namespace {

struct SoftmaxMixer final : Mixer {
  QkvLayer qkv;
  Layer out;

  void add_to(Context& context, const Tensor& x, const op::Norm& norm,
              const op::Rotary& rotary) const override {
    Buffer y = input_for(context, qkv.layer, {.x = x, .norm = norm});
    y = project_heads(context, std::move(y), qkv, rotary);
    y = causal_attention(context, y, qkv.heads);
    add_projection(context, std::move(y), out, x);
  }
};

}  // namespace

std::unique_ptr<Mixer> make_softmax_mixer(const op::Heads& heads, int width, float eps,
                                          float addend, const std::string& name, WeightList& list) {
  auto mixer = std::make_unique<SoftmaxMixer>();
  const int keys = heads.keys * heads.dim;
  list.large_linear(mixer->qkv.layer, {name + "q_proj", name + "k_proj", name + "v_proj"},
                    {heads.first_key() * heads.dim, keys, keys}, width);
  mixer->qkv.declare_heads(list, heads, name + "q_norm", name + "k_norm", eps, /*packable=*/false,
                           addend);
  list.large_linear(mixer->out, {name + "o_proj"}, {width}, heads.queries * heads.dim);
  return mixer;
}

}  // namespace linocut
