#include "evaluate/shortcut_trial.h"

#include <algorithm>
#include <cmath>

#include "generate/engine.h"
#include "quantize/recipes.h"

namespace linocut {
namespace {

Request with_fewer_steps(const Model& model, const Job& fast, Request request) {
  const Settings& settings = fast.settings;
  const double work = fast.shortcut.work(levels_of(model, request, settings).size() - 1,
                                         {settings.width, settings.height});
  const int steps = std::max<int>(1, std::lround(settings.steps * work));
  if (request.sigmas.empty() && model.fixed_steps == 0) {
    request.steps = steps;
    return request;
  }
  Request from_text = request;
  from_text.image = {};
  const std::vector<double> levels = levels_of(model, from_text, settings);
  request.steps.reset();
  request.shift.reset();
  request.scheduler.clear();
  request.sigmas.clear();
  for (int i = 0; i < steps; ++i) request.sigmas.push_back(levels[i * (levels.size() - 1) / steps]);
  return request;
}

}  // namespace

Request with_every_step(Request request) {
  request.fast = false;
  request.fast_stride.reset();
  return request;
}

std::vector<ShortcutTrial> try_shortcut(const PipelineOptions& options,
                                        const std::vector<Request>& requests, Observer& observer) {
  Engine engine(options, quantizer_for({}, observer), observer);
  std::vector<ShortcutTrial> trials;
  for (const Request& request : requests) {
    const Request whole = with_every_step(request);
    const Job usual = engine.make_job(whole);
    const Job fast = engine.make_job(request);
    const Job fewer = engine.make_job(with_fewer_steps(engine.open_model().model(), fast, whole));
    engine.run(fast);  // so that none of the three pays for loading or for reading the prompt
    const auto drawn = [&](const char* name, const Job& job) {
      const Rendering rendering = engine.run(job);
      return Drawing{name, job.settings.steps, rendering.timings.image_s, rendering.image};
    };
    trials.push_back(
        {request.prompt,
         {drawn("every step", usual), drawn("fast", fast), drawn("fewer steps", fewer)}});
  }
  return trials;
}

}  // namespace linocut
