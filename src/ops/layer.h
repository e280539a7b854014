#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "ops/ops.h"

namespace linocut {

// A linear layer or a convolution, as the model has it. No request changes it.
struct Layer {
  Tensor weight;  // [outputs, inputs]
  Tensor bias;    // optional
  InputForm input;
  // Where its parts differ in form, they stand here, and `weight` is only a shape.
  std::span<Layer> segments;

  // Of one that is dense.
  Affine affine() const { return {weight, bias}; }
};

// The LoRAs of one layer. `down` is in the layer's form, so it takes the same input.
struct Adapter {
  struct Part {
    Tensor up;
    int first_output;
    int first_rank;
  };

  Tensor down;
  std::vector<Part> parts;  // in the order of their outputs
};

// What one request lays over a model's layers.
struct Overlay {
  std::map<const Layer*, const Adapter*> adapters;
  std::set<const Layer*> packed;  // whose queries, keys and values attend in 8 bits
};

}  // namespace linocut
