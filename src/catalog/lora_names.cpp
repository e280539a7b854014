#include "catalog/lora_names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "catalog/nearest.h"
#include "core/fail.h"

namespace linocut {
namespace {

// PEFT gives every adapter's file one name, so its folder names it.
fs::path short_name(fs::path name) {
  return name.stem() == "adapter_model" ? name.parent_path() : name.replace_extension();
}

// A name with its folders comes before the same one further down.
std::optional<fs::path> match(const fs::path& name, const std::vector<ComfyFolder::Entry>& loras) {
  for (const bool with_folders : {true, false}) {
    std::map<fs::path, const ComfyFolder::Entry*> found;  // by real path
    for (const ComfyFolder::Entry& lora : loras) {
      for (const fs::path& form : {fs::path(lora.name), short_name(lora.name)}) {
        if (name == (with_folders ? form : form.filename()))
          found.emplace(fs::weakly_canonical(lora.path), &lora);
      }
    }
    if (found.size() == 1) return found.begin()->second->path;
    if (found.empty()) continue;
    std::vector<std::string> paths;
    paths.reserve(found.size());
    for (const auto& [real, lora] : found) paths.push_back(lora->path);
    fail("{}: is the name of {} LoRAs: {}. Name one with its folder and extension.", name.string(),
         paths.size(), fmt::join(paths, ", "));
  }
  return {};
}

}  // namespace

Location find_lora(const std::string& name, const std::optional<ComfyFolder>& comfy,
                   Observer& observer) {
  std::error_code ignored;
  if (!comfy || fs::exists(name, ignored) || name.starts_with('/'))
    return Location::resolve(name, observer);
  const std::vector<ComfyFolder::Entry> loras = comfy->files(ComfyFolder::Shelf::kLoras);
  // Workflows that were saved on Windows have backslashes.
  std::string wanted = name;
  std::ranges::replace(wanted, '\\', '/');
  if (const auto path = match(wanted, loras)) return Location::resolve(*path, observer);

  const std::string first = wanted.substr(0, wanted.find('/') + 1);
  const auto in_first = [&](const auto& lora) { return lora.name.starts_with(first); };
  if (!std::ranges::any_of(loras, in_first)) return Location::resolve(name, observer);
  std::vector<std::string> names;
  names.reserve(loras.size());
  for (const ComfyFolder::Entry& lora : loras) names.push_back(short_name(lora.name));
  const std::string bare = has_weights_extension(wanted) ? short_name(wanted).string() : wanted;
  fail("{}: no such file, and no LoRA of that name in {}. The nearest are {}.", name,
       comfy->path().string(), fmt::join(nearest_names(bare, names, 3), ", "));
}

}  // namespace linocut
