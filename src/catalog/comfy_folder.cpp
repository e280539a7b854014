#include "catalog/comfy_folder.h"

#include <unistd.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <memory>
#include <regex>
#include <set>
#include <sstream>

#include "core/fail.h"

namespace linocut {
namespace {

using Shelf = ComfyFolder::Shelf;

constexpr const char* kExtraPaths = "extra_model_paths.yaml";

// The folders of models/, whose names are also the keys of extra_model_paths.yaml.
constexpr std::pair<std::string_view, Shelf> kShelves[] = {
    {"diffusion_models", Shelf::kTransformers},
    {"unet", Shelf::kTransformers},
    {"checkpoints", Shelf::kCheckpoints},
    {"text_encoders", Shelf::kEncoders},
    {"clip", Shelf::kEncoders},
    {"vae", Shelf::kVaes},
    {"loras", Shelf::kLoras}};

bool holds_models(const fs::path& folder) {
  const auto* found = std::ranges::find(kShelves, folder.filename().native(),
                                        &std::pair<std::string_view, Shelf>::first);
  return found != std::end(kShelves) &&
         (found->second == Shelf::kTransformers || found->second == Shelf::kCheckpoints);
}

// By the links that the user followed, since a linked shelf's neighbours lie beside the link.
fs::path as_reached(const fs::path& path) {
  const std::unique_ptr<char, void (*)(void*)> current(::get_current_dir_name(), std::free);
  return (fs::path(current ? current.get() : "") / path / "").lexically_normal().parent_path();
}

// ComfyUI expands ~, $NAME and ${NAME} in a base_path, and leaves an unknown name as it is.
std::string expanded(std::string text) {
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, "${HOME}");
  const std::regex variable(R"(\$\{(\w+)\}|\$(\w+))");
  std::string result;
  for (std::smatch match; std::regex_search(text, match, variable); text = match.suffix()) {
    const char* value = std::getenv((match.str(1) + match.str(2)).c_str());
    result += match.prefix().str() + (value != nullptr ? value : match.str());
  }
  return result + text;
}

// By key. Each section's base is under "base_path".
std::multimap<std::string, fs::path> read_extra_paths(const fs::path& file) try {
  std::multimap<std::string, fs::path> paths;
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return paths;
  const YAML::Node sections = YAML::Load(read_file(file, 1 << 20));
  if (sections.IsNull()) return paths;
  for (auto& [title, section] : sections.as<std::map<std::string, YAML::Node>>()) {
    if (section.IsNull()) continue;
    auto settings = section.as<std::map<std::string, std::string>>();
    const fs::path base = file.parent_path() / expanded(settings["base_path"]);
    settings["base_path"] = ".";
    for (const auto& [key, value] : settings) {
      std::istringstream lines(value);
      for (std::string line; std::getline(lines, line);) {
        if (!line.empty()) paths.emplace(key, (base / line).lexically_normal());
      }
    }
  }
  return paths;
} catch (const YAML::Exception& error) {
  fail("{}: is not sections of keys and folders ({}). Repair it.", file.string(), error.what());
}

// `seen` holds real paths, so that a link which leads back up ends the walk.
void collect(const fs::path& shelf, const fs::path& below, std::set<fs::path>& seen,
             std::vector<ComfyFolder::Entry>& entries) {
  const fs::path path = below.empty() ? shelf : shelf / below;
  std::error_code broken;
  const bool is_folder = fs::is_directory(path, broken);
  const bool wanted = (has_weights_extension(path) && !path.stem().native().contains("-of-0")) ||
                      path.native().ends_with(".index.json");
  if (!is_folder && !(wanted && fs::is_regular_file(path, broken))) return;
  if (!is_folder) return entries.push_back({below, path});
  if (!seen.insert(fs::canonical(path, broken)).second) return;
  for (const std::string& name : names_in(path)) {
    if (!name.starts_with('.')) collect(shelf, below / name, seen, entries);
  }
}

}  // namespace

bool has_weights_extension(const fs::path& path) {
  constexpr std::array<std::string_view, 7> kExtensions{".safetensors", ".sft", ".gguf", ".pt",
                                                        ".pth",         ".bin", ".ckpt"};
  return std::ranges::count(kExtensions, path.extension().native()) > 0;
}

std::optional<ComfyFolder> ComfyFolder::around(const fs::path& model) {
  std::error_code ignored;
  std::vector<fs::path> models;
  // A link from outside may lead into one.
  for (fs::path folder : {as_reached(model), fs::canonical(model, ignored)}) {
    while ((folder = folder.parent_path()).has_filename()) {
      if (holds_models(folder)) models.push_back(folder.parent_path());
    }
    if (!models.empty()) break;
  }
  // Only the ComfyUI that the user stands in can tell that a far file is one of its own.
  if (const fs::path here = as_reached("."); has_weights_extension(model)) {
    const auto leads_to_it = [&](const auto& extra) {
      return holds_models(extra.first) &&
             as_reached(model).native().starts_with((extra.second / "").native());
    };
    if (std::ranges::any_of(read_extra_paths(here / kExtraPaths), leads_to_it))
      models.push_back(here / "models");
  }
  return models.empty() ? std::nullopt : std::optional(ComfyFolder(models));
}

std::optional<ComfyFolder> ComfyFolder::at(const fs::path& folder) {
  std::error_code ignored;
  const fs::path root = as_reached(folder);
  if (fs::exists(root / kExtraPaths, ignored)) return ComfyFolder({root / "models"});
  if (holds_models(root)) return ComfyFolder({root.parent_path()});
  for (const fs::path& models : {root / "models", root}) {
    if (std::ranges::any_of(names_in(models), holds_models)) return ComfyFolder({models});
  }
  return {};
}

std::vector<ComfyFolder::Entry> ComfyFolder::files(Shelf shelf) const {
  std::vector<Entry> entries;
  std::set<fs::path> seen;
  for (const fs::path& models : models_) {
    const auto extra = read_extra_paths(models.parent_path() / kExtraPaths);
    for (const auto& [name, kind] : kShelves) {
      if (kind != shelf) continue;
      collect(models / name, {}, seen, entries);
      for (const auto& [key, folder] : extra) {
        if (key == name) collect(folder, {}, seen, entries);
      }
    }
  }
  return entries;
}

std::optional<fs::path> ComfyFolder::tokenizer(const std::string& name) const {
  for (const fs::path& models : models_) {
    std::vector<fs::path> roots{models.parent_path()};
    for (const auto& [key, folder] : read_extra_paths(roots[0] / kExtraPaths)) {
      if (key == "base_path") roots.push_back(folder);
    }
    for (const fs::path& root : roots) {
      fs::path folder = root / "comfy" / "text_encoders" / name;
      if (!names_in(folder).empty()) return folder;
    }
  }
  return {};
}

}  // namespace linocut
