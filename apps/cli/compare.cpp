#include "compare.h"

#include <CLI/CLI.hpp>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "linocut/compare.h"

namespace linocut::cli {
namespace {

struct Metric {
  std::string name;
  std::optional<double> value;
  std::optional<double> limit;
  bool higher_is_closer = true;
  std::string unit;
};

// One metric that cannot be had does not hold back the others.
template <typename Measure>
std::optional<double> attempt(Terminal& terminal, const Measure& measure) try {
  return measure();
} catch (const Error& error) {
  terminal.notice(error.what());
  return std::nullopt;
}

std::optional<double> measure_lpips(const CompareArguments& arguments, const Image& a,
                                    const Image& b, Terminal& terminal) {
  if (arguments.no_lpips) return std::nullopt;
  std::optional<Lpips> lpips;
  try {
    lpips.emplace(arguments.lpips_weights, terminal);
  } catch (const Error& error) {
    if (!arguments.lpips_weights.empty()) throw;
    terminal.notice(fmt::format("LPIPS: has no weights without --lpips-weights. {}", error.what()));
    return std::nullopt;
  }
  return attempt(terminal, [&] { return lpips->distance(a, b); });
}

void add_metric(const Metric& metric, Report& report) {
  const auto& [name, value, limit, higher_is_closer, unit] = metric;
  const std::string key = lowered(name);
  report.fields[key] = value && std::isfinite(*value) ? Fields(*value) : Fields();
  std::string line =
      fmt::format("{:<7}{}", name, value ? fmt::format("{:.5g}{}", *value, unit) : "not computed");
  if (limit) {
    const bool passed = value && (higher_is_closer ? *value >= *limit : *value <= *limit);
    line = fmt::format("{:<21}{}: must be at {} {}{}", line, passed ? "passed" : "FAILED",
                       higher_is_closer ? "least" : "most", *limit, unit);
    if (!passed) report.fields["failed"].push_back(key);
    report.passed = report.passed && passed;
  }
  report.text += line + "\n";
}

}  // namespace

void add_compare(CLI::App& command, CompareArguments& arguments) {
  // Without the check, an empty value, as from an unset shell variable, would drop the gate.
  const auto add_gate = [&](const char* name, std::optional<double>& limit, const char* help) {
    return command.add_option(name, limit, help)->check(CLI::Number.description(""));
  };
  command.add_option("first", arguments.first, "A PNG file")->required();
  command.add_option("second", arguments.second, "A PNG file of the same size")->required();
  auto* weights = command.add_option(
      "--lpips-weights", arguments.lpips_weights,
      "A safetensors file, or a folder with the two official files [downloaded once]");
  add_gate("--min-psnr", arguments.min_psnr, "Fail below this PSNR, in dB");
  add_gate("--min-ssim", arguments.min_ssim, "Fail below this SSIM");
  auto* gate = add_gate("--max-lpips", arguments.max_lpips, "Fail above this LPIPS");
  command.add_flag("--no-lpips", arguments.no_lpips, "Skip LPIPS and its download")
      ->excludes(weights, gate);
}

Report run_compare(const CompareArguments& arguments, Terminal& terminal) {
  const Image a = read_png(arguments.first);
  const Image b = read_png(arguments.second);
  if (a.width != b.width || a.height != b.height) {
    fail("{}: is {}x{}, and {} is {}x{}. Compare images of one size.", arguments.first, a.width,
         a.height, arguments.second, b.width, b.height);
  }
  const bool identical = a.pixels == b.pixels && a.alpha == b.alpha;
  Report report{{{"width", a.width},
                 {"height", a.height},
                 {"identical", identical},
                 {"failed", Fields::array()}},
                identical ? "The pixels are identical.\n" : ""};
  add_metric({"PSNR", psnr(a, b), arguments.min_psnr, true, " dB"}, report);
  add_metric({"SSIM", attempt(terminal, [&] { return ssim(a, b); }), arguments.min_ssim}, report);
  add_metric({"LPIPS", measure_lpips(arguments, a, b, terminal), arguments.max_lpips, false},
             report);
  report.fields["passed"] = report.passed;
  return report;
}

}  // namespace linocut::cli
