#pragma once

#include "core/json.h"
#include "formats/recipe.h"
#include "linocut/pipeline.h"
#include "linocut/verification.h"

// Measurements that each run in a process of their own, so that none sees another's memory.
namespace linocut {

using Values = std::vector<float>;

struct Probe {
  PathFigures figures;
  std::string device_name;
  bool streamed = false;
  std::vector<Image> images;  // one for each request
  std::vector<Values> latents;
  std::vector<Values> velocities;
};

// Velocities are taken on the way to `latents`, or if there are none, to the probe's own.
Probe probe(const std::string& name, const PipelineOptions& options, const Recipe& recipe,
            const std::vector<Request>& requests, const std::vector<Values>& latents,
            Observer& observer);

// The recipe, with an error for each quantized layer.
Recipe probe_layers(const PipelineOptions& dense, const Recipe& recipe,
                    const std::vector<Request>& requests, Observer& observer);

// What that process does.
Json answer_probe(const Json& task, Observer& observer);

}  // namespace linocut
