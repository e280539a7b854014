#include "requests/batch.h"

#include <algorithm>
#include <ranges>

#include "checkpoint/checksums.h"
#include "core/fail.h"
#include "engine/prompts.h"
#include "hub/hub.h"

namespace linocut {
namespace {

// A prompt may begin with a brace, as in "{red|blue} circle".
bool is_json(const std::string& line, const fs::path& path) {
  const size_t second = line.find_first_not_of(" \t", 1);
  return path.extension() == ".jsonl" || path.extension() == ".json" ||
         (line[0] == '{' && second != line.npos && line[second] == '"');
}

// Whatever writes a model's folder again also writes its index or its config.
std::string identity_of(const std::string& source) {
  const fs::path path = source;
  const std::string stamps =
      stamp_of(path) + stamp_of(path / "model_index.json") + stamp_of(path / "config.json");
  return stamps.empty() ? source : stamps;
}

// Not the device or its memory, so that a batch can go on elsewhere.
Json identity_of(const PipelineOptions& options) {
  Json identity{identity_of(options.source.model), options.source.vae_in_f32,
                name_of(options.quantization.transformer),
                name_of(options.quantization.text_encoder), options.attention};
  for (const auto& [component, source] : options.source.replacements)
    identity.push_back({component, identity_of(source)});
  return identity;
}

std::string fingerprint_of(Series series, const Settings& settings, const Json& model) {
  Request& request = series.request;
  request.width = settings.width;
  request.height = settings.height;
  request.steps = settings.steps;
  request.cfg = settings.cfg;
  request.guidance_scale.reset();
  request.uncond_skip_layers = settings.uncond_skip_layers;
  for (Lora& lora : request.loras) lora.file = identity_of(lora.file);
  series.count = 1;
  return xxh3_of(to_text(Json{model, to_fields(series)})).substr(0, 8);
}

}  // namespace

std::vector<BatchEntry::Missing> BatchEntry::missing_from(const fs::path& folder) const {
  const uint64_t seed = series.first_seed();
  std::vector<Missing> missing;
  for (int i = 0; i < series.count; ++i) {
    const fs::path file = folder / fmt::format("{:05}-{}-{}.png", number, i + 1, fingerprint);
    if (!fs::exists(file)) missing.push_back({file, seed + i});
  }
  return missing;
}

std::vector<BatchEntry> read_batch(const fs::path& path, const Series& defaults,
                                   const PipelineOptions& options, const Pipeline& pipeline) {
  if (path.extension() == ".csv" || path.extension() == ".tsv")
    fail("{}: is a table. Save its prompts alone as .txt, or its rows as JSON Lines.",
         path.string());
  const Json model = identity_of(options);
  std::vector<BatchEntry> entries;
  for (const auto& [number, line] : read_lines(path)) {
    const std::string place = fmt::format("{}, line {}", path.string(), number);
    const Json fields = is_json(line, path)
                            ? parse_json_object(line, place, "Write one whole object on each line.")
                            : Json{{"prompt", line}};
    try {
      Series series = read_series(fields, defaults);
      for (Lora& lora : series.request.loras) {
        // Another process may draw it.
        if (fs::exists(lora.file)) lora.file = fs::absolute(lora.file);
        if (!fs::exists(lora.file) && !parse_hub_id(lora.file))
          fail("{}: no such file. Name a LoRA's file.", lora.file);
      }
      entries.push_back({series, place, static_cast<int>(entries.size()) + 1,
                         fingerprint_of(series, pipeline.settle(series.request), model)});
    } catch (const Error& error) {
      fail("{}: {}", place, error.what());
    }
  }
  return entries;
}

void load_for(std::span<const BatchEntry> entries, Pipeline& pipeline) {
  // Of the entries with the same LoRAs, the one that needs the most memory.
  using Need = std::tuple<int64_t, bool, size_t>;
  std::map<std::vector<std::string>, std::pair<Need, const BatchEntry*>> by_loras;
  for (const BatchEntry& entry : entries) {
    const Request& request = entry.series.request;
    const Settings settings = pipeline.settle(request);
    const Need need{int64_t{settings.width} * settings.height, settings.guided(),
                    request.prompt.size()};
    std::vector<std::string> files;
    for (const Lora& lora : request.loras) files.push_back(lora.file);
    if (auto& most = by_loras[files]; need > most.first) most = {need, &entry};
  }
  const auto values = std::views::values(by_loras);
  std::vector largest_first(values.begin(), values.end());
  std::ranges::sort(largest_first, std::greater());
  for (const auto& [need, entry] : largest_first) {
    try {
      pipeline.load(entry->series.request);
    } catch (const Error& error) {
      fail("{}: {}", entry->place, error.what());
    }
  }
}

}  // namespace linocut
