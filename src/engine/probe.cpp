#include "engine/probe.h"

#include "core/stopwatch.h"
#include "core/subprocess.h"
#include "engine/engine.h"
#include "engine/recipes.h"

namespace linocut {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Image, width, height, pixels, alpha)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PathFigures, name, file_bytes, transformer_load_peak_bytes,
                                   peak_bytes, load_s, step_s, step_spread_s)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probe, figures, device_name, streamed, images, latents,
                                   velocities)

namespace {

constexpr size_t kTimings = 3;
constexpr double kPatienceSeconds = 10;

int64_t stored_bytes(const OpenModel& model) {
  int64_t bytes = 0;
  for (const BoundComponent& component : model.components()) {
    for (const Binding& binding : component.all()) {
      bytes += packed_bytes(binding.values.type.value(), binding.values.elements());
    }
  }
  return bytes;
}

Probe measure(Engine& engine, const std::vector<Request>& requests,
              const std::vector<Values>& latents) {
  // Loads before the tokenizer is read, which would raise the empty process's peak.
  engine.compute([](Context&) {}, "the program");
  const Stopwatch watch;
  Probe result;
  std::vector<double> step_times;
  for (size_t i = 0; i < requests.size(); ++i) {
    const Job job = engine.make_job(requests[i]);
    const Rendering rendering = engine.run(job);
    result.images.push_back(rendering.image);
    result.latents.push_back(rendering.latent);
    step_times.push_back(rendering.timings.step_s);
    std::vector<Values> velocities;
    const Values& towards = latents.empty() ? rendering.latent : latents[i];
    engine.compute(
        [&](Context& context) {
          velocities = predict_along(context, engine.open_model().model(), job, towards);
        },
        "a step");
    result.velocities.insert(result.velocities.end(), velocities.begin(), velocities.end());
  }
  // One time alone cannot be told from noise.
  while (step_times.size() < kTimings && watch.seconds() < kPatienceSeconds)
    step_times.push_back(engine.run(engine.make_job(requests[0])).timings.step_s);
  const auto [least, most] = std::ranges::minmax(step_times);
  result.figures.step_s = least;
  result.figures.step_spread_s = most - least;
  const Usage usage = engine.usage();
  result.device_name = usage.device_name;
  result.streamed = !usage.streamed_bytes.empty();
  result.figures.file_bytes = stored_bytes(engine.open_model());
  result.figures.transformer_load_peak_bytes = usage.transformer_peak_bytes - usage.idle_bytes;
  result.figures.peak_bytes = usage.peak_bytes;
  result.figures.load_s = usage.load_s;
  return result;
}

}  // namespace

Probe probe(const std::string& name, const PipelineOptions& options, const Recipe& recipe,
            const std::vector<Request>& requests, const std::vector<Values>& latents,
            Observer& observer) {
  const auto work = [&] {
    Engine engine(options, observer, recipe);
    return Json(measure(engine, requests, latents));
  };
  auto result = in_own_process(work, observer).get<Probe>();
  result.figures.name = name;
  return result;
}

Recipe probe_layers(const PipelineOptions& dense, Recipe recipe,
                    const std::vector<Request>& requests, Observer& observer) {
  const auto work = [&] {
    Device device(dense, std::launch::deferred, observer);
    OpenModel model(dense.source, observer);
    model.bind(Foreign::kDecode);
    std::vector<Job> jobs;
    jobs.reserve(requests.size());
    for (const Request& request : requests) jobs.push_back(make_job(model, request, observer));
    Json errors = Json::object();
    for (const auto& [key, layer] :
         measure_recipe(model, recipe, jobs, device.backend(), observer)) {
      if (layer.error) errors[key] = *layer.error;
    }
    return errors;
  };
  const Json errors = in_own_process(work, observer);
  for (const auto& [key, error] : errors.items()) recipe[key].error = error.get<double>();
  return recipe;
}

}  // namespace linocut
