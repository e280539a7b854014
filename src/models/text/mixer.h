#pragma once

#include "core/config.h"
#include "ops/context.h"
#include "weights/weight_list.h"

namespace linocut {

// The part of a language model's layer that lets a token see those before it.
class Mixer {
 public:
  virtual ~Mixer() = default;
  // x += mix(norm(x))
  virtual void add_to(Context& context, const Tensor& x, const op::Norm& norm,
                      const op::Rotary& rotary) const = 0;
};

// `addend` is what the file's gains lack.
std::unique_ptr<Mixer> make_softmax_mixer(const op::Heads& heads, int width, float eps,
                                          float addend, const std::string& name, WeightList& list);
std::unique_ptr<Mixer> make_delta_mixer(const Config& config, int width, const std::string& name,
                                        WeightList& list);

}  // namespace linocut
