// Horizontal positions are percentages, so a plot fits any screen while its text keeps its size.
#include "evaluate/report/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "evaluate/report/markup.h"

namespace linocut::report {
namespace {

using Layers = std::vector<LayerError>;

constexpr int kPlotHeight = 180;
constexpr int kStripGap = 4;
constexpr int kStripHeight = 10;

// They stay distinct under colour blindness, on white and on black.
const char* colour(std::string_view scheme) {
  if (scheme == "int8") return "#2b7fc9";
  if (scheme == "fp8") return "#e69f00";
  if (scheme == "fp8-calibrated") return "#009e73";
  if (scheme == "fp8-weight-only") return "#7ccdf2";
  if (scheme == "nvfp4") return "#cc6fa8";
  return "#8b9099";
}

// The least of 1, 2 or 5 times a power of ten that covers the range in five steps.
double tick_step(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 5)));
  for (const int factor : {1, 2, 5}) {
    if (5 * factor * power >= range) return factor * power;
  }
  return 10 * power;
}

// With no height, the layers have no measured error and the plot is only its strip.
struct Scale {
  int height = 0;
  double step = 1;
  int steps = 1;

  // An error that is not finite fills the height.
  double bar(double error) const { return height * std::fmin(error / (step * steps), 1); }
};

Scale fit_scale(const Layers& layers) {
  if (std::ranges::none_of(layers, [](const auto& layer) { return layer.error.has_value(); })) {
    return {};
  }
  double largest = 1e-4;
  for (const LayerError& layer : layers) {
    if (layer.error && std::isfinite(*layer.error)) largest = std::max(largest, *layer.error);
  }
  const double step = tick_step(largest);
  return {kPlotHeight, step, static_cast<int>(std::ceil(largest / step))};
}

std::string axes(const Scale& scale, size_t count) {
  std::string svg;
  for (int tick = 0; scale.height > 0 && tick <= scale.steps; ++tick) {
    svg += fmt::format(R"(<line x2="100%" y1="{0}" y2="{0}"/>)"
                       R"(<text x="-8" y="{0}" dy="4" text-anchor="end">{1:g}%</text>)",
                       scale.height - scale.height * tick / scale.steps, 100 * tick * scale.step);
  }
  const auto step = static_cast<size_t>(std::max(1.0, tick_step(count)));
  for (size_t index = 0; index < count; index += step) {
    svg += fmt::format(R"(<text x="{:.3f}%" y="{}" text-anchor="middle">{}</text>)",
                       100 * (index + 0.5) / count, scale.height + 30, index);
  }
  return svg + fmt::format(R"(<text x="50%" y="{}" text-anchor="middle">)"
                           "layer, in the model's order</text>\n",
                           scale.height + 48);
}

std::string column(const LayerError& layer, const Scale& scale, size_t index, size_t count) {
  const double width = 100.0 / count;
  const auto rectangle = [&](const char* kind, double share, double top, double height) {
    return fmt::format(
        R"(<rect class="{}" x="{:.3f}%" width="{:.3f}%" y="{:.1f}" height="{:.1f}"/>)", kind,
        width * (index + (1 - share) / 2), width * share, top, height);
  };
  const double bar = scale.bar(layer.error.value_or(0));
  return fmt::format("<g fill=\"{}\"><title>{}: {}, {}</title>{}{}{}</g>\n", colour(layer.scheme),
                     escape(layer.name), escape(layer.scheme),
                     layer.error ? percent(*layer.error) : "not measured",
                     rectangle("hover", 1, 0, scale.height + kStripGap),
                     layer.error ? rectangle("bar", 0.8, scale.height - bar, bar) : "",
                     rectangle("strip", 1, scale.height + kStripGap, kStripHeight));
}

std::string legend(const Layers& layers) {
  std::map<std::string, int> counts;
  for (const LayerError& layer : layers) ++counts[layer.scheme];
  std::string html;
  for (const auto& [scheme, count] : counts) {
    html += fmt::format(R"(<li><i style="background:{}"></i>{} <span>{}</span></li>)",
                        colour(scheme), escape(scheme), count);
  }
  return R"(<ul class="legend">)" + html + "</ul>";
}

// In words too, since a touch screen cannot hover.
std::string worst_layer(const Layers& layers) {
  const LayerError& worst = *std::ranges::max_element(layers, {}, [](const LayerError& layer) {
    const double error = layer.error.value_or(-1);
    return std::isnan(error) ? INFINITY : error;
  });
  if (!worst.error) return "No error was measured.";
  return fmt::format("Error as a share of each layer's output. Largest: {} in {} ({}).",
                     percent(*worst.error), escape(worst.name), escape(worst.scheme));
}

std::string plot(const std::string& component, const Layers& layers) {
  const Scale scale = fit_scale(layers);
  std::string svg = axes(scale, layers.size());
  for (size_t i = 0; i < layers.size(); ++i) svg += column(layers[i], scale, i, layers.size());
  return fmt::format(R"(<figure class="card"><div class="heading"><h3>{}</h3>{}</div>)"
                     R"(<div class="plot"><svg width="100%" height="{}">{}</svg></div>)"
                     "<figcaption>{}</figcaption></figure>\n",
                     escape(component), legend(layers), scale.height + 52, svg,
                     worst_layer(layers));
}

}  // namespace

std::string layer_plots(std::span<const LayerError> layers) {
  std::vector<std::string> order;
  std::map<std::string, Layers> by_component;
  for (const LayerError& layer : layers) {
    if (!by_component.contains(layer.component)) order.push_back(layer.component);
    by_component[layer.component].push_back(layer);
  }
  std::string html;
  for (const std::string& component : order) html += plot(component, by_component[component]);
  return html;
}

}  // namespace linocut::report
