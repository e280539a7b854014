#pragma once

#include "engine/activations.h"
#include "engine/device.h"

namespace linocut {

// Whether choosing a recipe reads this component as dense.
bool needs_dense(const Quantization& options, const std::string& component);

// Decides each large layer of a bound model. Schemes that are calibrated run it on the device.
Recipe choose_recipe(OpenModel& model, const Quantization& options, Device& device,
                     Observer& observer);

// Measures the layers of a recipe that have no error yet, on these jobs.
Recipe measure_recipe(const OpenModel& model, Recipe recipe, std::vector<Job> jobs,
                      Backend& backend, Observer& observer);

}  // namespace linocut
