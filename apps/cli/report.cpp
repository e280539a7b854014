#include "report.h"

#include <fmt/ranges.h>

#include <cmath>

namespace linocut::cli {
namespace {

Fields text_or_null(const std::string& text) { return text.empty() ? Fields() : Fields(text); }

std::string list_types(const ComponentInfo& component) {
  std::vector<std::string> counts;
  for (const auto& [type, count] : component.stored_types) {
    counts.push_back(fmt::format("{} {}", count, type));
  }
  return fmt::format("{}", fmt::join(counts, ", "));
}

// Names that differ only in their first number stand once, with * in its place.
std::string abridged(const std::vector<std::string>& layers) {
  std::map<std::string, std::vector<std::string>> by_pattern;
  for (const std::string& layer : layers) {
    const size_t first = std::min(layer.find_first_of("0123456789"), layer.size());
    const size_t end = std::min(layer.find('.', first), layer.size());
    by_pattern[layer.substr(0, first) + "*" + layer.substr(end)].push_back(layer);
  }
  std::vector<std::string> names;
  for (const auto& [pattern, alike] : by_pattern)
    names.push_back(alike.size() > 1 ? pattern : alike[0]);
  return fmt::format("{}", fmt::join(names, " "));
}

Report listing_report(const std::vector<ListedModel>& listing) {
  Report report{{{"models", Fields::array()}}};
  for (const ListedModel& model : listing) {
    Fields fields{{"path", model.path.string()},
                  {"family", text_or_null(model.family)},
                  {"variant", text_or_null(model.variant)},
                  {"runs", model.problem.empty()},
                  {"problem", text_or_null(model.problem)}};
    report.text += fmt::format("{}\n  {:<13} {}\n", model.path.string(),
                               model.problem.empty() ? "runs as" : "cannot run:",
                               model.problem.empty() ? model.variant : model.problem);
    for (const auto& [component, path] : model.parts) {
      fields[component] = path.string();
      report.text += fmt::format("  {:<13} {}\n", component, path.string());
    }
    report.fields["models"].push_back(fields);
  }
  if (listing.empty()) report.text = "This ComfyUI holds no model of a supported family.\n";
  return report;
}

void add_adapter(const AdapterInfo& adapter, Report& report) {
  const std::string families = fmt::format("{}", fmt::join(adapter.families, " or "));
  report.fields["family"] = text_or_null(families);
  report.fields["adapter"] = {{"kind", adapter.kind},
                              {"rank", adapter.rank > 0 ? Fields(adapter.rank) : Fields()},
                              {"layers", adapter.layers}};
  report.text = fmt::format("{} adapter{} on {} layers, for {}\n", adapter.kind,
                            adapter.rank > 0 ? fmt::format(" of rank {}", adapter.rank) : "",
                            adapter.layers, families.empty() ? "no supported model" : families);
}

void add_component(const ComponentInfo& component, bool is_bound, Report& report) {
  Fields& fields = report.fields["components"][component.name];
  fields = {{"parameters", component.parameters},
            {"stored_types", component.stored_types},
            {"dialect", text_or_null(component.dialect)}};
  report.text +=
      fmt::format("  {:<13} {:8.1f} M parameters", component.name, component.parameters / 1e6);
  if (is_bound) {
    fields.update({{"precision", component.precision},
                   {"quantized_layers", component.quantized_layers},
                   {"eight_bit_attention_blocks", component.eight_bit_attentions},
                   {"large_parameters", component.large_parameters},
                   {"formats", component.formats},
                   {"resident_bytes", component.resident_bytes}});
    report.text += fmt::format(", {:6.3f} GB in {:<4}", gigabytes(component.resident_bytes),
                               component.precision);
  }
  report.text += fmt::format("  (tensors: {})\n", list_types(component));
  if (!component.dialect.empty())
    report.text += fmt::format("  {:<13} dialect {}\n", "", component.dialect);
  for (const auto& [format, layers] : component.formats) {
    if (component.quantized_layers == 0) break;
    report.text +=
        fmt::format("  {:<13} {} in {} layers: {}\n", "", format, layers.size(), abridged(layers));
  }
  if (component.eight_bit_attentions > 0) {
    report.text += fmt::format("  {:<13} 8-bit attention is within budget in {} blocks\n", "",
                               component.eight_bit_attentions);
  }
}

}  // namespace

double gigabytes(int64_t bytes) { return std::round(bytes / 1e6) / 1e3; }

Fields timing_fields(const Timings& timings) {
  return {{"encode_s", timings.encode_s},
          {"pictures_s", timings.pictures_s},
          {"step_s", timings.step_s},
          {"decode_s", timings.decode_s},
          {"image_s", timings.image_s}};
}

Fields run_fields(const ModelInfo& model, const Settings& settings, const Usage& usage) {
  Fields precision;
  int eight_bit_attentions = 0;
  int64_t weights = 0;
  for (const ComponentInfo& component : model.components) {
    precision[component.name] = component.precision;
    eight_bit_attentions += component.eight_bit_attentions;
    weights += component.resident_bytes;
  }
  Fields streamed = Fields::object();
  for (const auto& [component, bytes] : usage.streamed_bytes) streamed[component] = bytes / 1e9;
  return {{"variant", text_or_null(model.variant)},
          {"precision", precision},
          {"eight_bit_attention_blocks", eight_bit_attentions},
          {"device", usage.device},
          {"card", usage.device_name},
          {"width", settings.width},
          {"height", settings.height},
          {"steps", settings.steps},
          {"cfg", settings.cfg},
          {"load_s", usage.load_s},
          {"weights_gb", gigabytes(weights)},
          {"streamed_gb", streamed},
          {"idle_gb", gigabytes(usage.idle_bytes)},
          {"load_peak_gb", gigabytes(usage.load_peak_bytes)},
          {"peak_gb", gigabytes(usage.peak_bytes)}};
}

std::string describe(const ModelInfo& model, const Settings& settings) {
  return fmt::format("{}, {}x{}, {} steps, cfg {}",
                     model.variant.empty() ? model.family : model.variant, settings.width,
                     settings.height, settings.steps, settings.cfg);
}

Report model_report(const ModelInfo& model) {
  if (model.listing) return listing_report(*model.listing);
  Report report{
      {{"family", text_or_null(model.family)},
       {"variant", text_or_null(model.variant)},
       {"format_version", model.format_version > 0 ? Fields(model.format_version) : Fields()}}};
  const bool whole = !model.family.empty();
  if (whole) {
    report.text = fmt::format(
        "{}, variant {}, {}\n", model.family, model.variant.empty() ? "unknown" : model.variant,
        model.format_version > 0      ? fmt::format("linocut format {}", model.format_version)
        : model.components.size() > 1 ? "diffusers folder"
                                      : "one component");
  }
  if (model.adapter) add_adapter(*model.adapter, report);
  if (!model.description.empty()) {
    report.fields["description"] = model.description;
    report.text += model.description + "\n";
  }
  int64_t weights = 0;
  for (const ComponentInfo& component : model.components) {
    add_component(component, whole, report);
    weights += component.resident_bytes;
  }
  if (whole) {
    std::vector<std::string> titles;
    std::ranges::transform(model.readers, std::back_inserter(titles), title_of);
    if (!titles.empty()) report.text += fmt::format("For pictures: {}\n", fmt::join(titles, ", "));
    report.fields["picture_parts"] = model.readers;
    report.fields.update(
        {{"weights_gb", gigabytes(weights)}, {"working_gb", gigabytes(model.working_bytes)}});
    report.text +=
        fmt::format("Memory: {0:.3f} GB of weights, and {1:.3f} GB more for a {2}x{2} image\n",
                    gigabytes(weights), gigabytes(model.working_bytes), model.side);
  }
  return report;
}

}  // namespace linocut::cli
