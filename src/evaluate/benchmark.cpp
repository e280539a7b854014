#include "linocut/benchmark.h"

#include <algorithm>

#include "core/fail.h"
#include "core/stopwatch.h"
#include "image/leaves.h"
#include "ops/cost.h"
#include "quantize/recipes.h"

namespace linocut {
namespace {

Request with_pictures(const BenchmarkOptions& options, int usual_side) {
  Request request = options.request;
  const Grid size{request.width.value_or(usual_side), request.height.value_or(usual_side)};
  if (std::min(size.width, size.height) < 1 || size.cells() > 1 << 26) return request;
  for (int i = 0; i < options.references; ++i)
    request.references.push_back(dead_leaves(size, i + 1));
  if (request.strength && request.image.empty()) request.image = dead_leaves(size, 0);
  return request;
}

Timings medians_of(std::vector<Timings> runs) {
  Timings medians;
  for (const auto field : {&Timings::encode_s, &Timings::pictures_s, &Timings::step_s,
                           &Timings::decode_s, &Timings::image_s}) {
    std::sort(runs.begin(), runs.end(),
              [&](const Timings& a, const Timings& b) { return a.*field < b.*field; });
    medians.*field = (runs[(runs.size() - 1) / 2].*field + runs[runs.size() / 2].*field) / 2;
  }
  return medians;
}

std::vector<OperationTime> profile(Engine& engine, const Job& job) {
  std::vector<Op> log;
  engine.run(job, &log);
  const std::vector<double> stamps = engine.backend().take_stamps();
  std::vector<OperationTime> times;
  for (size_t i = 0; i < log.size(); ++i) {
    const Cost cost = cost_of(log[i]);
    auto time = std::find_if(times.begin(), times.end(),
                             [&](const OperationTime& known) { return known.name == cost.name; });
    if (time == times.end()) time = times.insert(time, {cost.name});
    ++time->calls;
    time->seconds += stamps[2 * i + 1] - stamps[2 * i];
    time->flops += cost.flops;
    time->bytes += cost.bytes;
  }
  std::sort(times.begin(), times.end(),
            [](const OperationTime& a, const OperationTime& b) { return a.seconds > b.seconds; });
  return times;
}

}  // namespace

BenchmarkResult benchmark(const PipelineOptions& pipeline, const BenchmarkOptions& options,
                          Observer& observer) {
  if (options.runs < 1) fail("a benchmark needs at least one run.");
  if (options.references < 0 || options.references > 16)
    fail("{} references are not possible.", options.references);
  Engine engine(pipeline, quantizer_for(pipeline.quantization, observer), observer);
  Request request = with_pictures(options, engine.open_model().side());
  BenchmarkResult result{.settings = settle(engine.open_model(), request)};
  const bool has_pictures = !request.image.empty() || !request.references.empty();
  const auto job_for = [&](int run) {
    request.seed = run;
    return engine.make_random_job(request, options.prompt_tokens);
  };
  const auto fresh_job_for = [&](int run) {
    if (has_pictures) engine.forget();
    const Stopwatch watch;
    Job job = job_for(run);
    if (has_pictures) result.read_s = watch.seconds();
    return job;
  };
  const auto time = [&](int run) { return engine.run(fresh_job_for(run)).timings; };
  result.first_image_s = time(0).image_s;
  std::vector<Timings> runs;
  for (int run = 1; run <= options.runs; ++run) runs.push_back(time(run));
  result.medians = medians_of(runs);
  if (const Stopwatch watch; has_pictures) {
    engine.run(job_for(options.runs + 2));
    result.again_s = watch.seconds();
  }
  result.model = engine.info();
  result.usage = engine.usage();
  if (options.profile) result.profile = profile(engine, fresh_job_for(options.runs + 1));
  return result;
}

}  // namespace linocut
