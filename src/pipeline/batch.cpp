#include "pipeline/batch.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "catalog/location.h"
#include "core/fail.h"
#include "hash/digest.h"
#include "image/input.h"
#include "requests/prompt_list.h"

namespace linocut {
namespace {

// Copying a folder, or losing power, can leave a picture empty or cut short.
bool is_whole_png(const fs::path& path) {
  using namespace std::string_view_literals;
  constexpr std::string_view kLastChunk = "\0\0\0\0IEND\xae\x42\x60\x82"sv;
  if (!fs::is_regular_file(path)) return false;
  const File file = File::open(path);
  const int64_t start = file.size() - std::ssize(kLastChunk);
  return start > 0 && file.read(start, kLastChunk.size()) == kLastChunk;
}

struct FoundLora {
  std::string file;  // by which another process finds it
  std::string stamp;
};

FoundLora find_lora(const Lora& lora, const Pipeline& pipeline) {
  const std::string file = pipeline.find(lora).file;
  Observer silent;
  const Location location = Location::resolve(file, silent);
  if (!location.repository().empty()) return {file, file + location.revision()};
  std::string stamp = stamp_of(file);
  // Of PEFT's folder, where a trainer also keeps its logs.
  for (const std::string& name : names_in(file)) {
    if (name.starts_with("adapter_")) stamp += stamp_of(location.path() / name);
  }
  return {file, stamp};
}

// Not the device or its memory, so that a batch can go on elsewhere.
std::string identity_of(const PipelineOptions& options, const Pipeline& pipeline) {
  return xxh3_of(to_text(Json{pipeline.stamp(), pipeline.info().variant, options.source.vae_in_f32,
                              name_of(options.quantization.transformer),
                              name_of(options.quantization.text_encoder), options.attention}));
}

std::string fingerprint_of(Series series, const Settings& settings, const Json& sources) {
  series.request = settled(series.request, settings);
  for (Lora& lora : series.request.loras) lora.file.clear();
  for (Input* input : inputs_of(series.request)) *input = {digest_of(*input)};
  series.count = 1;
  return xxh3_of(to_text(Json{sources, to_fields(series)})).substr(0, 8);
}

}  // namespace

std::vector<BatchEntry::Missing> BatchEntry::missing_from(const fs::path& folder) const {
  const uint64_t seed = series.first_seed();
  std::vector<Missing> missing;
  for (int i = 0; i < series.count; ++i) {
    const fs::path file = folder / fmt::format("{:05}-{}-{}.png", number, i + 1, fingerprint);
    if (!is_whole_png(file)) missing.push_back({file, seed + i});
  }
  return missing;
}

std::vector<BatchEntry> read_batch(const fs::path& path, const Series& defaults,
                                   const PipelineOptions& options, const Pipeline& pipeline) {
  const std::string model = identity_of(options, pipeline);
  std::map<std::string, FoundLora> loras;
  std::vector<BatchEntry> entries;
  for_each_prompt(path, [&](const Json& fields, const std::string& place) {
    Series series = read_series(fields, defaults);
    Json sources = Json::array({model});
    for (Lora& lora : series.request.loras) {
      if (!loras.contains(lora.file)) loras[lora.file] = find_lora(lora, pipeline);
      const FoundLora& found = loras[lora.file];
      sources.push_back(found.stamp);
      lora.file = found.file;
    }
    for (Input* input : inputs_of(series.request)) {
      if (input->is_file()) input->name = fs::absolute(input->name);
    }
    entries.push_back({series, place, static_cast<int>(entries.size()) + 1,
                       fingerprint_of(series, pipeline.settle(series.request), sources)});
  });
  return entries;
}

bool add_to_batch(const fs::path& file, std::string_view png) {
  StagedPath staged(file);
  staged.write(png);
  if (staged.commit_as(file)) return true;
  if (is_whole_png(file)) return false;
  staged.commit();
  return true;
}

void load_for(std::span<const BatchEntry> entries, Pipeline& pipeline) {
  // Of the entries with the same LoRAs and kinds of picture, the one that needs the most memory.
  using Need = std::tuple<int64_t, bool, size_t>;
  std::map<std::vector<std::string>, std::pair<Need, const BatchEntry*>> by_loras;
  for (const BatchEntry& entry : entries) {
    const Request& request = entry.series.request;
    const Settings settings = pipeline.settle(request);
    const Need need{int64_t{settings.width} * settings.height, settings.guided(),
                    request.prompt.size()};
    std::vector<std::string> files;
    for (const Lora& lora : request.loras) files.push_back(lora.file);
    files.push_back(fmt::format("{} {}", request.image.empty(), request.references.size()));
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
