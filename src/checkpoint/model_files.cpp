#include "checkpoint/model_files.h"

#include "checkpoint/safetensors.h"
#include "core/fail.h"

namespace linocut {
namespace {

constexpr const char* kIndexName = "model_index.json";

[[noreturn]] void fail_without_receipt(const fs::path& path) {
  fail(
      "{}: is part of a linocut checkpoint whose receipt, {}, is missing. The checkpoint is "
      "unfinished or incomplete: download or make it again.",
      path.string(), kReceiptName);
}

// A safetensors file, or an index of them.
Location find_weights(const Location& folder) {
  for (const char* precision : {"", ".bf16", ".fp16"}) {
    for (const char* stem : {"diffusion_pytorch_model", "model"}) {
      for (const std::string& name : {fmt::format("{}.safetensors.index{}.json", stem, precision),
                                      fmt::format("{}{}.safetensors", stem, precision)}) {
        if ((folder / name).is_file()) return folder / name;
      }
    }
  }
  if ((folder / "linocut-01.safetensors").is_file()) fail_without_receipt(folder.path());
  fail("{}: has no safetensors weights, or no index for its shards. Download the whole model.",
       folder.path().string());
}

// A multimodal encoder's tokenizer lies with its processor, or with its weights.
Location folder_of(const Location& model, const std::string& component) {
  if (component != "tokenizer") return model / component;
  for (const char* name : {"tokenizer", "processor", "text_encoder"}) {
    const Location folder = model / name;
    if ((folder / "tokenizer.json").is_file() || (folder / "vocab.json").is_file()) return folder;
  }
  return model / component;
}

std::shared_ptr<const Checkpoint> checkpoint_at(const Location& folder) {
  return Checkpoint::is_at(folder) ? std::make_shared<Checkpoint>(folder) : nullptr;
}

}  // namespace

ModelFiles::ModelFiles(const ModelSource& source, Observer& observer)
    : observer_(observer),
      root_(Location::resolve(source.model, observer)),
      checkpoint_(checkpoint_at(root_)) {
  if (!(root_ / kIndexName).is_file()) {
    fail(
        "{}: has no {}, so it is not a model. Name the folder that holds transformer/ and vae/. "
        "A single component goes in --transformer, --text-encoder or --vae.",
        source.model, kIndexName);
  }
  for (const auto& [component, text] : source.replacements) {
    const Location given = Location::resolve(text, observer);
    Place& place = replaced_[component];
    if (given.is_file()) place.file = given;
    // A whole model stands for its component of that name.
    place.folder = place.file                       ? given.parent()
                   : (given / kIndexName).is_file() ? folder_of(given, component)
                                                    : given;
    place.checkpoint = checkpoint_at(place.folder.parent());
    if (place.checkpoint && place.checkpoint->files_in(place.name()).empty())
      place.checkpoint.reset();
  }
}

ModelFiles::Place ModelFiles::own_place(const std::string& component) const {
  return {folder_of(root_, component), {}, checkpoint_};
}

ModelFiles::Place ModelFiles::place_of(const std::string& component) const {
  return replaced_.contains(component) ? replaced_.at(component) : own_place(component);
}

fs::path ModelFiles::small_file(const Place& place, const std::string& name) const {
  if (!place.checkpoint) return (place.folder / name).fetch();
  return place.checkpoint->checked_file(place.name() + "/" + name, observer_);
}

fs::path ModelFiles::index_path() const {
  return checkpoint_ ? checkpoint_->checked_file(kIndexName, observer_)
                     : (root_ / kIndexName).fetch();
}

fs::path ModelFiles::config_path(const std::string& component) const {
  const std::string name = component == "scheduler" ? "scheduler_config.json" : "config.json";
  const Place place = place_of(component);
  return small_file((place.folder / name).is_file() ? place : own_place(component), name);
}

TensorSet ModelFiles::tensors(const std::string& component) const {
  const Place place = place_of(component);
  if (place.checkpoint) return place.checkpoint->tensors(place.name());
  const Location file = place.file ? *place.file : find_weights(place.folder);
  const fs::path& path = file.fetch();
  const bool sharded = path.extension() == ".json";
  if (sharded) place.folder.fetch(shard_names(path));
  TensorSet set = sharded ? read_sharded_safetensors(path) : read_safetensors(path);
  if (set.metadata.contains(kVersionKey)) fail_without_receipt(path);
  return set;
}

fs::path ModelFiles::tokenizer_path() const {
  const std::vector<fs::path> files = tokenizer_files();
  const Place place = place_of("tokenizer");
  return place.file ? files[0] : place.folder.path();
}

std::vector<fs::path> ModelFiles::tokenizer_files() const {
  const Place place = place_of("tokenizer");
  if (place.file) return {small_file(place, place.file->path().filename().string())};
  const bool whole = (place.folder / "tokenizer.json").is_file();
  std::vector<fs::path> files;
  for (const std::string name :
       whole ? std::vector{"tokenizer.json", "tokenizer_config.json"}
             : std::vector{"tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json"}) {
    const bool recorded =
        place.checkpoint && place.checkpoint->receipt().files.contains(place.name() + "/" + name);
    if (recorded || (place.folder / name).is_file()) files.push_back(small_file(place, name));
  }
  return files;
}

}  // namespace linocut
