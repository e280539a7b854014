#include "evaluate/probe.h"

#include "core/stopwatch.h"
#include "evaluate/subprocess.h"
#include "generate/engine.h"
#include "quantize/recipes.h"
#include "requests/fields.h"

namespace linocut {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Image, width, height, pixels, alpha)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PathFigures, name, file_bytes, transformer_load_peak_bytes,
                                   peak_bytes, load_s, step_s, step_spread_s)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probe, figures, device_name, streamed, images, latents,
                                   velocities)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelSource, model, replacements, variant, vae_in_f32, sha256)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PipelineOptions, source, device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerRecipe, scheme, smoothing, error, eight_bit_attention,
                                   attention_error)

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
  engine.compute({[](Context&, int) {}, "the program"});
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
    engine.compute({[&](Context& context, int /*strips*/) {
                      velocities =
                          predict_along(context, engine.open_model().model(), job, towards);
                    },
                    "a step",
                    {},
                    readers_for(job)});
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

Json task_of(const PipelineOptions& options, const Recipe& recipe,
             const std::vector<Request>& requests) {
  Json task{{"options", options}, {"recipe", recipe}};
  for (const Request& request : requests)
    task["requests"].push_back(to_fields({request, request.seed}));
  return task;
}

}  // namespace

Json answer_probe(const Json& task, Observer& observer) {
  const auto options = task["options"].get<PipelineOptions>();
  auto recipe = task["recipe"].get<Recipe>();
  std::vector<Request> requests;
  for (const Json& given : task["requests"])
    requests.emplace_back(read_fields(given).request).seed = given["seed"];
  if (task.contains("latents")) {
    Engine engine(options,
                  {[&](auto&) { return !recipe.empty(); }, [&](auto&, auto&) { return recipe; }},
                  observer);
    return measure(engine, requests, task["latents"]);
  }
  Device device(options, std::launch::deferred, observer);
  OpenModel model(options.source, observer);
  model.bind(Foreign::kDecode);
  std::vector<Job> jobs;
  for (const Request& request : requests) jobs.push_back(make_job(model, request, observer));
  return measure_recipe(model, recipe, jobs, device.backend(), observer);
}

Probe probe(const std::string& name, const PipelineOptions& options, const Recipe& recipe,
            const std::vector<Request>& requests, const std::vector<Values>& latents,
            Observer& observer) {
  Json task = task_of(options, recipe, requests);
  task["latents"] = latents;
  auto result = in_own_process(task, observer).get<Probe>();
  result.figures.name = name;
  return result;
}

Recipe probe_layers(const PipelineOptions& dense, const Recipe& recipe,
                    const std::vector<Request>& requests, Observer& observer) {
  return in_own_process(task_of(dense, recipe, requests), observer);
}

}  // namespace linocut
