#include <fmt/format.h>

#include <utility>

#include "commands.h"
#include "core/file.h"
#include "requests/prompt_list.h"

namespace linocut::cli {
namespace {

void add_measurements(const Verification& found, Report& report) {
  for (const PathFigures& path : found.paths) {
    report.fields["paths"][path.name] = {
        {"file_bytes", path.file_bytes},
        {"transformer_load_peak_bytes", path.transformer_load_peak_bytes},
        {"peak_gb", gigabytes(path.peak_bytes)},
        {"load_s", path.load_s},
        {"step_s", path.step_s}};
  }
  for (const ImagePair& pair : found.images) {
    report.fields["images"].push_back({{"prompt", pair.prompt},
                                       {"psnr", pair.psnr},
                                       {"ssim", pair.ssim},
                                       {"lpips", or_null(pair.lpips)}});
    report.text += fmt::format(
        "From the dense image: PSNR {:.1f} dB, SSIM {:.4f}, LPIPS {} for {:?}\n", pair.psnr,
        pair.ssim, pair.lpips ? fmt::format("{:.4f}", *pair.lpips) : "not computed", pair.prompt);
  }
  for (const auto& [prompt, drawings] : found.shortcuts) {
    Fields fields{{"prompt", prompt}};
    report.text += fmt::format("For {:?}:\n", prompt);
    for (const auto& [name, steps, seconds, image, psnr, lpips] : drawings) {
      fields[name] = {
          {"steps", steps}, {"image_s", seconds}, {"psnr", psnr}, {"lpips", or_null(lpips)}};
      report.text += fmt::format("  {:<11} {:4} steps {:8.3f} s", name, steps, seconds);
      if (!std::isinf(psnr)) report.text += fmt::format(", PSNR {:.1f} dB", psnr);
      report.text += lpips > 0 ? fmt::format(", LPIPS {:.4f}\n", *lpips) : "\n";
    }
    report.fields["fast"].push_back(fields);
  }
}

}  // namespace

Report run_verify(const Arguments& arguments, Terminal& terminal) {
  VerifyOptions options = arguments.verify;
  ModelSource against = arguments.pipeline.source;
  options.sha256 = std::exchange(against.sha256, {});
  if (!against.model.empty()) options.against = against;
  options.device = arguments.pipeline.device;
  options.request = arguments.series.request;
  options.request.seed = arguments.series.seed.value_or(0);
  for (std::string& prompt : options.prompts) prompt = prompt_from(prompt);
  options.measure_layers = !arguments.output.empty();
  if (!arguments.output.empty()) check_writable(arguments.output);
  const Verification found = verify(options, terminal);
  if (!arguments.output.empty()) write_file(arguments.output, to_html(found));

  Report report{{{"passed", found.passed()},
                 {"source", found.source},
                 {"scheme", found.scheme},
                 {"velocity_error", or_null(found.velocity_error)}},
                "",
                found.passed()};
  for (const Check& check : found.checks) {
    report.fields["checks"][check.name] = {{"passed", check.passed}, {"detail", check.detail}};
    report.text +=
        fmt::format("{} {:<10} {}\n", check.passed ? "passed" : "FAILED", check.name, check.detail);
  }
  add_measurements(found, report);
  return report;
}

}  // namespace linocut::cli
