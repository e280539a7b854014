#include "checkpoint/model_files.h"

#include "checkpoint/safetensors.h"
#include "core/fail.h"

namespace linocut {
namespace {

constexpr const char* kIndexName = "model_index.json";

// A safetensors file, or an index of them.
Location find_weights(const Location& folder) {
  if ((folder / kWeightsName).is_file()) return folder / kWeightsName;
  for (const char* precision : {"", ".bf16", ".fp16"}) {
    for (const char* stem : {"diffusion_pytorch_model", "model"}) {
      for (const std::string& name : {fmt::format("{}.safetensors.index{}.json", stem, precision),
                                      fmt::format("{}{}.safetensors", stem, precision)}) {
        if ((folder / name).is_file()) return folder / name;
      }
    }
  }
  fail("{}: has no safetensors weights, or no index for its shards. Download the whole model.",
       folder.path().string());
}

}  // namespace

ModelFiles::ModelFiles(const ModelSource& source, Observer& observer)
    : root_(Location::resolve(source.model, observer)) {
  if (!(root_ / kIndexName).is_file()) {
    fail(
        "{}: has no {}, so it is not a model. Name the folder that holds transformer/ and vae/. "
        "A single component goes in --transformer, --text-encoder or --vae.",
        source.model, kIndexName);
  }
  if ((root_ / kManifestName).is_file()) manifest_ = read_manifest((root_ / kManifestName).fetch());
  for (const auto& [component, text] : source.replacements) {
    const Location given = Location::resolve(text, observer);
    // A whole model stands for its component of that name.
    replaced_[component] = (given / kIndexName).is_file() ? given / component : given;
  }
}

Location ModelFiles::place_of(const std::string& component) const {
  return is_replaced(component) ? replaced_.at(component) : root_ / component;
}

fs::path ModelFiles::index_path() const { return (root_ / kIndexName).fetch(); }

fs::path ModelFiles::config_path(const std::string& component) const {
  const std::string name = component == "scheduler" ? "scheduler_config.json" : "config.json";
  const Location place = place_of(component);
  const Location own = (place.is_file() ? place.parent() : place) / name;
  return (own.is_file() ? own : root_ / component / name).fetch();
}

TensorSet ModelFiles::tensors(const std::string& component) const {
  const Location place = place_of(component);
  const Location file = place.is_file() ? place : find_weights(place);
  const fs::path& path = file.fetch();
  const bool sharded = path.extension() == ".json";
  if (sharded) file.parent().fetch(shard_names(path));
  TensorSet set = sharded ? read_sharded_safetensors(path) : read_safetensors(path);
  check_format_version(set);
  return set;
}

fs::path ModelFiles::tokenizer_path() const {
  tokenizer_files();
  return place_of("tokenizer").path();
}

std::vector<fs::path> ModelFiles::tokenizer_files() const {
  const Location place = place_of("tokenizer");
  if (place.is_file()) return {place.fetch()};
  const bool whole = (place / "tokenizer.json").is_file();
  std::vector<fs::path> files;
  for (const char* name : whole
                              ? std::vector{"tokenizer.json", "tokenizer_config.json"}
                              : std::vector{"vocab.json", "merges.txt", "tokenizer_config.json"}) {
    if ((place / name).is_file()) files.push_back((place / name).fetch());
  }
  return files;
}

}  // namespace linocut
