#pragma once

#include "ops/workspace.h"
#include "quantize/activations.h"

namespace linocut {

struct Rows {
  int64_t count, cols, stride;
};

// Each row's error as a share of the exact row, in the root mean square.
double error_by_rows(const float* found, const float* exact, Rows rows);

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
  // The same measure, for other dense weights in the layer's place.
  double error_with(const BoundLayer& other) const { return error_of(output_of(other, {})); }

 private:
  std::vector<float> output_of(const BoundLayer& dense, const LayerRecipe& recipe) const;
  double error_of(const std::vector<float>& output) const;

  const BoundLayer& dense_;
  const Activations& activations_;
  Backend& backend_;
  Workspace& workspace_;
  Observer& observer_;
  std::vector<float> dense_output_;
};

}  // namespace linocut
