#include "requests/batch.h"

#include "checkpoint/checksums.h"
#include "core/fail.h"
#include "engine/prompts.h"
#include "hub/hub.h"

namespace linocut {
namespace {

// A prompt may begin with a brace, as in "{red|blue} circle".
bool is_json(const std::string& line, const fs::path& path) {
  const size_t second = line.find_first_not_of(" \t", 1);
  return path.extension() == ".jsonl" ||
         (line[0] == '{' && second != line.npos && line[second] == '"');
}

std::string same_from_any_folder(const std::string& model) {
  std::error_code not_a_path;
  const fs::path path = fs::canonical(model, not_a_path);
  return not_a_path ? model : path.string();
}

// Not the device or its memory, so that a batch can go on elsewhere.
Json identity_of(const PipelineOptions& options) {
  Json identity{same_from_any_folder(options.source.model), options.source.vae_in_f32,
                name_of(options.quantization.transformer),
                name_of(options.quantization.text_encoder), options.attention};
  for (const auto& [component, source] : options.source.replacements)
    identity.push_back({component, same_from_any_folder(source)});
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
  for (Lora& lora : request.loras) lora.file = same_from_any_folder(lora.file);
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
  const Json model = identity_of(options);
  std::vector<BatchEntry> entries;
  for (const auto& [number, line] : read_lines(path)) {
    const std::string place = fmt::format("{}, line {}", path.string(), number);
    const Json fields = is_json(line, path) ? parse_json_object(line, place, "Correct that line.")
                                            : Json{{"prompt", line}};
    try {
      const Series series = read_series(fields, defaults);
      for (const Lora& lora : series.request.loras) {
        if (!fs::exists(lora.file) && !parse_hub_id(lora.file))
          fail("{}: no such file. Name a LoRA's file.", lora.file);
      }
      entries.push_back({series, static_cast<int>(entries.size()) + 1,
                         fingerprint_of(series, pipeline.settle(series.request), model)});
    } catch (const Error& error) {
      fail("{}: {}", place, error.what());
    }
  }
  return entries;
}

}  // namespace linocut
