#pragma once

#include "engine/activations.h"
#include "ops/workspace.h"

namespace linocut {

// Tries recipes on one dense layer, through the same loader and kernels that will run it.
class LayerTrial {
 public:
  LayerTrial(const BoundLayer& dense, const Activations& activations, Backend& backend,
             Workspace& workspace, Observer& observer);

  // Factors for the input that leave each channel as large there as in the weight.
  std::vector<float> smoothing() const;
  // The recipe, with its error on the held-out rows: each row's as a share of its dense output,
  // in the root mean square, for the worst of the layers that share the input.
  LayerRecipe measured(LayerRecipe recipe) const;
  // The same measure, for 8 bits in the attention that follows, if it can take them.
  std::optional<double> attention_error() const;

 private:
  std::vector<float> output_under(const LayerRecipe& recipe) const;

  const BoundLayer& dense_;
  const Activations& activations_;
  Backend& backend_;
  Workspace& workspace_;
  Observer& observer_;
  std::vector<float> dense_output_;
};

}  // namespace linocut
