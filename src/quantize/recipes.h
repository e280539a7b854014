#pragma once

#include "generate/engine.h"
#include "quantize/layer_trial.h"

namespace linocut {

// Whether choosing a recipe reads this component as dense.
bool needs_dense(const Quantization& options, const std::string& component);

// Decides each large layer of a bound model. Schemes that are calibrated run it on the device.
Recipe choose_recipe(OpenModel& model, const Quantization& options, Device& device,
                     Observer& observer);

// The same, for an engine to call once it has a device.
Quantizer quantizer_for(Quantization options, Observer& observer);

// What the options ask of one layer.
struct Wish {
  Scheme scheme;
  bool pinned = false;
};

// The same, for a format that has rules of its own.
using Decide = std::function<LayerRecipe(const BoundLayer&, const LayerTrial&, Wish)>;
Recipe choose_recipe(OpenModel& model, const Quantization& options, Device& device,
                     Observer& observer, const Decide& decide_one);

// Measures the layers of a recipe that have no error yet, on these jobs.
Recipe measure_recipe(const OpenModel& model, Recipe recipe, std::vector<Job> jobs,
                      Backend& backend, Observer& observer);

}  // namespace linocut
