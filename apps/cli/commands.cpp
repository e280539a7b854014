#include "commands.h"

#include <fmt/format.h>

namespace linocut::cli {
namespace {

void add_profile(const std::vector<OperationTime>& profile, Report& report) {
  double total = 0;
  for (const OperationTime& operation : profile) total += operation.seconds;
  report.text += fmt::format("\n{:<40} {:>6} {:>9} {:>9} {:>6} {:>8} {:>6}\n", "operation", "calls",
                             "ms", "us each", "share", "TFLOP/s", "GB/s");
  for (const auto& [name, calls, seconds, flops, bytes] : profile) {
    report.fields["profile"].push_back({{"name", name},
                                        {"calls", calls},
                                        {"seconds", seconds},
                                        {"flops", flops},
                                        {"bytes", bytes}});
    report.text += fmt::format("{:<40} {:6} {:9.2f} {:9.1f} {:5.1f}% {:8.4g} {:6.0f}\n", name,
                               calls, seconds * 1e3, seconds * 1e6 / calls, 100 * seconds / total,
                               flops / seconds / 1e12, bytes / seconds / 1e9);
  }
}

}  // namespace

Report run_quantize(const Arguments& arguments, Terminal& terminal) {
  PipelineOptions options = arguments.pipeline;
  CalibrationOptions& calibration = options.quantization.calibration;
  calibration.steps = arguments.series.request.steps;
  calibration.cfg = arguments.series.request.cfg;
  if (!arguments.calibration_prompts.empty())
    calibration.prompts = read_prompts(arguments.calibration_prompts);
  const Stopwatch watch;
  Report report = model_report(
      arguments.for_comfy
          ? export_to_comfy(options.source, options.quantization, arguments.output, arguments.force,
                            terminal, options.device, options.memory_limit)
          : quantize(options, arguments.output, arguments.force, terminal));
  report.fields.update({{"output", arguments.output}, {"seconds", watch.seconds()}});
  report.text += fmt::format("Wrote {} in {:.1f} s\n", arguments.output, watch.seconds());
  return report;
}

Report run_inspect(const Arguments& arguments, Terminal& /*terminal*/) {
  return model_report(inspect(arguments.pipeline.source.model));
}

Report run_bench(const Arguments& arguments, Terminal& terminal) {
  BenchmarkOptions options = arguments.benchmark;
  options.request = arguments.series.request;
  const auto [model, settings, medians, first_image_s, usage, profile, read_s, again_s] =
      benchmark(arguments.pipeline, options, terminal);
  const bool synthetic = arguments.pipeline.source.synthetic;

  Report report{run_fields(model, settings, usage)};
  report.fields.update(timing_fields(medians));
  report.fields.update({{"first_image_s", first_image_s},
                        {"prompt_tokens", options.prompt_tokens},
                        {"runs", options.runs},
                        {"fast", options.request.fast},
                        {"synthetic", synthetic}});
  report.text = fmt::format(
      "{}, {} transformer, 8-bit attention in {} blocks{}, on {}\n"
      "  encode {:.1f} ms, step {:.1f} ms, decode {:.1f} ms, image {:.3f} s (medians of {})\n"
      "  load {:.2f} s, first image {:.3f} s, load peak {:.2f} GB, peak {:.2f} GB\n",
      describe(model, settings) + (options.request.fast ? " with --fast" : ""),
      report.fields["precision"].value(kTransformer, ""),
      report.fields.value("eight_bit_attention_blocks", 0), synthetic ? ", random weights" : "",
      usage.device_name, medians.encode_s * 1e3, medians.step_s * 1e3, medians.decode_s * 1e3,
      medians.image_s, options.runs, usage.load_s, first_image_s, gigabytes(usage.load_peak_bytes),
      gigabytes(usage.peak_bytes));
  if (again_s > 0) {
    report.fields.update({{"read_s", read_s}, {"again_s", again_s}});
    report.text += fmt::format(
        "  pictures: read {:.1f} ms beforehand, VAE {:.1f} ms; with a new prompt, image {:.3f} s\n",
        read_s * 1e3, medians.pictures_s * 1e3, again_s);
  }
  if (options.profile) add_profile(profile, report);
  return report;
}

}  // namespace linocut::cli
