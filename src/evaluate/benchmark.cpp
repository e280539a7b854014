#include "linocut/benchmark.h"

#include <algorithm>

#include "core/fail.h"
#include "ops/cost.h"
#include "quantize/recipes.h"

namespace linocut {
namespace {

Job make_job(const Engine& engine, const BenchmarkOptions& options, uint64_t run) {
  Request request = options.request;
  request.seed = run;
  return make_random_job(engine.open_model(), request, options.prompt_tokens);
}

Timings medians_of(std::vector<Timings> runs) {
  Timings medians;
  for (const auto field :
       {&Timings::encode_s, &Timings::step_s, &Timings::decode_s, &Timings::image_s}) {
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
  Engine engine(pipeline, quantizer_for(pipeline.quantization, observer), observer);
  const auto time = [&](int run) { return engine.run(make_job(engine, options, run)).timings; };
  BenchmarkResult result{.settings = settle(engine.open_model(), options.request),
                         .first_image_s = time(0).image_s};
  std::vector<Timings> runs;
  for (int run = 1; run <= options.runs; ++run) runs.push_back(time(run));
  result.medians = medians_of(runs);
  result.model = engine.info();
  result.usage = engine.usage();
  if (options.profile)
    result.profile = profile(engine, make_job(engine, options, options.runs + 1));
  return result;
}

}  // namespace linocut
