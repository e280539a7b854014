#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "evaluate/report/markup.h"
#include "evaluate/report/plot.h"
#include "evaluate/report/style.h"
#include "image/checks.h"
#include "linocut/verification.h"

namespace linocut {
namespace report {
namespace {

// Fixed, so that differences can be compared between images and between reports.
constexpr int kGain = 8;

// These two leave out what has no content.
std::string section(std::string_view title, const std::string& html) {
  return html.empty() ? "" : fmt::format("<section><h2>{}</h2>\n{}</section>\n", title, html);
}

std::string fact(std::string_view name, const std::string& text) {
  return text.empty() ? "" : fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", name, escape(text));
}

std::string header(const Verification& found) {
  const auto failures = std::ranges::count(found.checks, false, &Check::passed);
  const std::string verdict =
      failures == 0 ? "Passed" : fmt::format("Failed {} of {}", failures, found.checks.size());
  return fmt::format(
      R"(<header><p>linocut verify</p><div class="heading"><h1>{}</h1>)"
      "<strong class=\"verdict {}\">{}</strong></div><dl>{}{}{}{}</dl></header>\n",
      escape(found.checkpoint), failures == 0 ? "pass" : "fail", verdict,
      fact("Source", found.source), fact("Scheme", found.scheme), fact("Device", found.device_name),
      fact("Velocity error", found.velocity_error ? percent(*found.velocity_error) : ""));
}

std::string checks(const std::vector<Check>& all) {
  std::string html;
  for (const Check& check : all) {
    html += fmt::format("<p class=\"check\"><b class=\"{}\">{}</b> <b>{}</b> <span>{}</span></p>\n",
                        check.passed ? "pass" : "fail", check.passed ? "passed" : "failed",
                        escape(check.name), escape(check.detail));
  }
  return html.empty() ? "" : R"(<div class="card">)" + html + "</div>";
}

Image difference(const Image& a, const Image& b) {
  check_pair("report", a, b, 1);
  Image result{a.width, a.height, a.pixels};
  std::ranges::transform(a.pixels, b.pixels, result.pixels.begin(),
                         [](int p, int q) { return std::min(kGain * std::abs(p - q), 255); });
  return result;
}

std::string picture(const Image& image, std::string_view caption) {
  return fmt::format("<figure><img alt=\"{0}\" src=\"{1}\"><figcaption>{0}</figcaption></figure>\n",
                     caption, data_url(image));
}

std::string card(const std::string& prompt, const std::string& figures, const std::string& facts) {
  return fmt::format(R"(<article class="card"><h3 class="prompt" dir="auto">{}</h3>)"
                     "<div class=\"images\">{}</div><dl>{}</dl></article>\n",
                     escape(prompt), figures, facts);
}

std::string images(const std::vector<ImagePair>& pairs) {
  std::string html;
  for (const ImagePair& pair : pairs) {
    html += card(
        pair.prompt,
        picture(pair.dense, "Dense") + picture(pair.checkpoint, "Checkpoint") +
            picture(difference(pair.dense, pair.checkpoint), fmt::format("Difference ×{}", kGain)),
        fact("PSNR", std::isinf(pair.psnr) ? "identical" : fmt::format("{:.2f} dB", pair.psnr)) +
            fact("SSIM", fmt::format("{:.4f}", pair.ssim)) +
            fact("LPIPS", pair.lpips ? fmt::format("{:.4f}", *pair.lpips) : "not computed"));
  }
  return html;
}

std::string quantity(int64_t bytes) {
  return bytes < 1'000'000'000 ? fmt::format("{:.1f} MB", bytes / 1e6)
                               : fmt::format("{:.2f} GB", bytes / 1e9);
}

std::string quantity(double seconds) {
  return seconds < 1 ? fmt::format("{:.1f} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

// Whether a path's figure can be set against the dense one's.
using Comparable = bool (*)(const PathFigures& path, const PathFigures& dense);

bool always(const PathFigures& /*path*/, const PathFigures& /*dense*/) { return true; }
bool never(const PathFigures& /*path*/, const PathFigures& /*dense*/) { return false; }

bool steps_differ(const PathFigures& path, const PathFigures& dense) {
  const auto [quick, slow] = std::ranges::minmax(path, dense, {}, &PathFigures::step_s);
  return quick.step_spread_s > 0 && quick.step_s + 2 * quick.step_spread_s < slow.step_s;
}

std::string shortcuts(const std::vector<ShortcutTrial>& trials) {
  std::string html;
  for (const auto& [prompt, drawings] : trials) {
    std::string figures;
    for (const auto& [name, steps, seconds, image, psnr, lpips] : drawings) {
      std::string caption = fmt::format("{}: {} steps in {}", name, steps, quantity(seconds));
      if (!std::isinf(psnr)) caption += fmt::format(", {:.1f} dB", psnr);
      if (lpips > 0) caption += fmt::format(", LPIPS {:.4f}", *lpips);
      figures += picture(image, escape(caption));
    }
    html += card(prompt, figures, "");
  }
  return html;
}

template <typename Value>
std::string row(std::string_view name, const std::vector<PathFigures>& paths,
                Value PathFigures::* figure, Comparable comparable = always) {
  const auto dense = std::ranges::find(paths, "dense", &PathFigures::name);
  const Value base = dense == paths.end() ? 0 : *dense.*figure;
  std::string html = fmt::format("<tr><th>{}</th>", name);
  for (const PathFigures& path : paths) {
    const Value value = path.*figure;
    html += "<td>" + (value > 0 ? quantity(value) : "–");
    if (value > 0 && base > 0 && &path != &*dense && comparable(path, *dense)) {
      html += fmt::format("<small>{:.0f}% of dense</small>", 100.0 * value / base);
    }
    html += "</td>";
  }
  return html + "</tr>\n";
}

// A column for each path: three fit a narrow screen, where five figures would not.
std::string table(const std::vector<PathFigures>& paths) {
  if (paths.empty()) return "";
  std::string html = R"(<div class="card table"><table><thead><tr><th></th>)";
  for (const PathFigures& path : paths) html += "<th>" + escape(path.name) + "</th>";
  return html + "</tr></thead><tbody>\n" + row("Size on disk", paths, &PathFigures::file_bytes) +
         row("Transformer's load peak", paths, &PathFigures::transformer_load_peak_bytes) +
         row("Peak memory", paths, &PathFigures::peak_bytes) +
         row("Time to load, once", paths, &PathFigures::load_s, never) +
         row("Time per step", paths, &PathFigures::step_s, steps_differ) + "</tbody></table></div>";
}

std::string page(const Verification& found) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{}: {}</title>
<style>{}</style></head><body>
{}{}{}{}{}{}</body></html>
)",
                     escape(found.checkpoint), found.passed() ? "passed" : "failed", kStyle,
                     header(found), section("Checks", checks(found.checks)),
                     section("Images", images(found.images)),
                     section("With --fast", shortcuts(found.shortcuts)),
                     section("Error per layer", layer_plots(found.layers)),
                     section("Size, memory and speed", table(found.paths)));
}

}  // namespace
}  // namespace report

std::string to_html(const Verification& verification) { return report::page(verification); }

}  // namespace linocut
