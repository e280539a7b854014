#include "catalog/model_files.h"

#include <algorithm>
#include <iterator>

#include "catalog/lora_names.h"
#include "core/fail.h"
#include "formats/bundle.h"
#include "formats/containers/gguf.h"
#include "formats/dialects/dialects.h"
#include "formats/mmproj.h"
#include "formats/weight_files.h"

namespace linocut {
namespace {

constexpr const char* kIndexName = "model_index.json";

// A file of weights, or an index of them.
std::optional<Location> find_weights(const Location& folder) {
  for (const char* type : {"safetensors", "bin"}) {
    for (const char* precision : {"", ".bf16", ".fp16"}) {
      for (const char* stem : {"diffusion_pytorch_model", "model", "pytorch_model"}) {
        for (const std::string& name : {fmt::format("{}.{}.index{}.json", stem, type, precision),
                                        fmt::format("{}{}.{}", stem, precision, type)}) {
          if ((folder / name).is_file()) return folder / name;
        }
      }
    }
  }
  return {};
}

// Two dialects have no index, and something else that tells whether a shard is lost.
std::vector<std::string> find_loose_shards(const Location& folder, bool has_receipt) {
  const bool w8a8 = (folder / kW8a8Description).is_file();
  std::vector<std::string> names = folder.list();
  std::erase_if(names, [&](const std::string& name) {
    return !(w8a8 && name.starts_with("model-") && name.ends_with(".safetensors")) &&
           !(has_receipt && name.ends_with(".bin") && !name.starts_with('.'));
  });
  if (!names.empty()) return names;
  if ((folder / "linocut-01.safetensors").is_file()) fail_without_receipt(folder.path());
  fail("{}: has no weights, or no index for its shards. Download the whole model, or name a file.",
       folder.path().string());
}

bool has_tokenizer(const Location& folder) {
  return (folder / "tokenizer.json").is_file() || (folder / "vocab.json").is_file();
}

// A multimodal encoder's tokenizer lies with its processor, or with its weights.
Location folder_of(const Location& model, const std::string& component) {
  if (component != kTokenizer) return model / component;
  for (const char* name : {kTokenizer, "processor", kTextEncoder}) {
    if (has_tokenizer(model / name)) return model / name;
  }
  return model / component;
}

std::shared_ptr<const Checkpoint> checkpoint_at(const Location& folder) {
  if (!(folder / kReceiptName).is_file()) return nullptr;
  return std::make_shared<Checkpoint>(folder.path(), [=](const auto& all) { folder.fetch(all); });
}

bool is_model(const Location& folder) { return (folder / kIndexName).is_file(); }

}  // namespace

ModelFiles::Place ModelFiles::place_at(const Location& given, const std::string& component) {
  Place place{given};
  if (given.is_file()) {
    place = {given.parent(), given};
  } else if (is_model(given) || (given / ForeignReceipt::kName).is_file()) {
    // A whole model stands for its component of that name.
    place.folder = folder_of(given, component);
  }
  place.checkpoint = checkpoint_at(place.folder.parent());
  if (place.checkpoint && place.checkpoint->files_in(place.name()).empty())
    place.checkpoint.reset();
  return place;
}

ModelFiles::ModelFiles(const ModelSource& source, Observer& observer)
    : observer_(observer), named_(Location::resolve(source.model, observer)), pins_(source.sha256) {
  for (const auto& [component, text] : source.replacements)
    replace(component, Location::resolve(text, observer));
  if (is_model(named_)) {
    base_ = named_;
  } else {
    const Place lone = place_at(named_, kTransformer);
    if (!lone.file && !(lone.folder / "config.json").is_file() &&
        !(named_ / ForeignReceipt::kName).is_file()) {
      fail(
          "{}: has no {}, so it is not a model. Name the folder that holds transformer/ and vae/, "
          "or one transformer's file.",
          source.model, kIndexName);
    }
    lone_ = lone;
    replaced_.try_emplace(kTransformer, lone);
    if (is_model(lone.folder)) base_ = lone.folder;
    if (!base_ && is_model(lone.folder.parent())) base_ = lone.folder.parent();
  }
  if (base_) checkpoint_ = checkpoint_at(*base_);
  if (named_.repository().empty()) comfy_ = ComfyFolder::around(named_.path());
  if (!comfy_ && source.replacements.contains(kTransformer))
    comfy_ = ComfyFolder::around(source.replacements.at(kTransformer));
}

Location ModelFiles::find_lora(const std::string& name, Observer& observer) const {
  return linocut::find_lora(name, comfy_, observer);
}

void ModelFiles::move_lone_to(const std::string& component) {
  if (component == kTransformer) return;
  replaced_[component] = replaced_.extract(kTransformer).mapped();
  tensors_[component] = tensors_.extract(kTransformer).mapped();
}

void ModelFiles::use_bundled() {
  if (!lone_ || !lone_->file || lone_->checkpoint) return;
  for (const std::string& component : bundled_components(read_whole(*lone_)))
    replaced_.try_emplace(component, *lone_);
}

void ModelFiles::replace(const std::string& component, const Location& given) {
  replaced_[component] = place_at(given, component);
  tensors_.erase(component);
}

void ModelFiles::set_base(const std::string& repository) {
  const std::string revision = foreign_receipt_ ? foreign_receipt_->source_revision : "main";
  base_ = Location::resolve(repository.contains('/') ? repository + "@" + revision : repository,
                            observer_);
}

std::vector<std::string> ModelFiles::names() const {
  std::vector<Location> named{named_};
  if (is_replaced(kTransformer))
    named.push_back(replaced_.at(kTransformer).file.value_or(replaced_.at(kTransformer).folder));
  std::vector<std::string> names;
  for (Location location : named) {
    const std::string name = location.path().filename();
    // Libraries give every model's files and folders these names.
    if (name.starts_with("diffusion_pytorch_model") || name.starts_with("model."))
      location = location.parent();
    if (location.path().filename() == kTransformer) location = location.parent();
    if (!location.repository().empty()) names.push_back(location.path().filename());
    names.push_back(fs::path(location.public_name()).filename());
  }
  return names;
}

fs::path ModelFiles::path_of(const std::string& component) const {
  const Place place = place_of(component);
  return place.file.value_or(place.folder).path();
}

bool ModelFiles::is_bundled(const std::string& component) {
  if (!is_replaced(component)) return false;
  const Place& place = replaced_.at(component);
  return place.file && !place.checkpoint &&
         bundled_components(read_whole(place)).contains(component);
}

ModelFiles::Place ModelFiles::base_place(const std::string& component) const {
  return {folder_of(base_.value(), component), {}, checkpoint_};
}

ModelFiles::Place ModelFiles::place_of(const std::string& component) const {
  return is_replaced(component) ? replaced_.at(component) : base_place(component);
}

fs::path ModelFiles::small_file(const Place& place, const std::string& name) const {
  if (!place.checkpoint) return (place.folder / name).fetch();
  return place.checkpoint->checked_file(place.name() + "/" + name, observer_);
}

std::optional<fs::path> ModelFiles::index_path() const {
  if (!base_) return {};
  return checkpoint_ ? checkpoint_->checked_file(kIndexName, observer_)
                     : (*base_ / kIndexName).fetch();
}

std::optional<fs::path> ModelFiles::base_config_path(const std::string& component) const {
  if (!base_) return {};
  if (is_replaced(component) && !(*base_ / component / "config.json").is_file()) return {};
  return small_file(base_place(component),
                    component == kScheduler ? "scheduler_config.json" : "config.json");
}

// In ComfyUI, a config or a tokenizer among several models' files could be any one's.
bool ModelFiles::has_folder_to_itself(const std::string& component) {
  const Place& place = replaced_.at(component);
  if (!place.file || !comfy_ || place.file->path().extension() == ".json") return true;
  return std::ranges::count_if(place.folder.list(), has_weights_extension) <= 1;
}

std::optional<fs::path> ModelFiles::own_config_path(const std::string& component) {
  if (!is_replaced(component) || !(replaced_.at(component).folder / "config.json").is_file() ||
      !has_folder_to_itself(component) || is_bundled(component))
    return {};
  return small_file(replaced_.at(component), "config.json");
}

std::optional<Location> ModelFiles::tokenizer_with(const std::string& component) {
  if (!is_replaced(component)) return {};
  const Place& place = replaced_.at(component);
  if (place.file && tensors(component).metadata.contains(kGgufTokenizerKey)) return place.file;
  if (component == kTransformer || !has_tokenizer(place.folder) || !has_folder_to_itself(component))
    return {};
  return place.folder;
}

// Several components may come from one file, whose header is read once.
const TensorSet& ModelFiles::read_whole(const Place& place) {
  auto& set = whole_files_[place.file.value().path()];
  if (!set) set = std::make_shared<TensorSet>(read(place, /*has_receipt=*/false));
  return *set;
}

TensorSet ModelFiles::read(const Place& place, bool has_receipt) {
  for (const char* description : {kW8a8Description, "config.json"}) {
    if ((place.folder / description).is_file()) (place.folder / description).fetch();
  }
  const std::optional<Location> file = place.file ? place.file : find_weights(place.folder);
  if (file) opened_.insert(file->fetch());
  if (file && file->path().extension() != ".json") return read_weights(file->path());
  const std::vector<std::string> names =
      file ? shard_names(file->path()) : find_loose_shards(place.folder, has_receipt);
  place.folder.fetch(names);
  std::vector<fs::path> shards;
  shards.reserve(names.size());
  for (const std::string& name : names) shards.push_back(place.folder.path() / name);
  opened_.insert(shards.begin(), shards.end());
  return file ? read_weights(file->path()) : read_weights(shards);
}

TensorSet ModelFiles::read_with_receipt(const Place& place) {
  const Location variant = place.folder.parent();
  variant.fetch({ForeignReceipt::kName, ForeignReceipt::kCompletionName});
  const ForeignReceipt& receipt = foreign_receipt_.emplace(read_foreign_receipt(variant.path()));
  TensorSet set = read(place, /*has_receipt=*/true);
  const int64_t found = std::ranges::count_if(
      set.tensors, [](const auto& entry) { return entry.second.encoding.has_value(); });
  if (found != receipt.quantized_layers) {
    fail("{}: records {} quantized layers, and there are {}. Download the whole of one release.",
         receipt.path.string(), receipt.quantized_layers, found);
  }
  for (const auto& [name, hash] : receipt.sha256) (place.folder / name).fetch();
  return set;
}

const TensorSet& ModelFiles::tensors(const std::string& component) {
  if (const auto known = tensors_.find(component); known != tensors_.end()) return known->second;
  const Place place = place_of(component);
  const auto beside = [&](const char* name) { return (place.folder.parent() / name).is_file(); };
  const bool has_receipt =
      component == kTransformer && place.name() == component && beside(ForeignReceipt::kName);
  if (place.checkpoint) {
    for (const Location& shard : weights_in(place)) opened_.insert(shard.path());
  }
  TensorSet set = place.checkpoint ? place.checkpoint->tensors(place.name())
                  : has_receipt    ? read_with_receipt(place)
                  : place.file     ? unbundled(read_whole(place), component)
                                   : read(place, /*has_receipt=*/false);
  // ComfyUI never quantizes an encoder's activations, so its files have no need to say so.
  if (component == kTextEncoder && set.dialect == "comfy") mark_weight_only(set);
  return tensors_[component] = std::move(set);
}

TensorSet ModelFiles::tensors_for_reader(const std::string& reader) {
  const Place place = place_of(host_of(reader));
  if (reader == kVisionTower && place.file && place.file->path().extension() == ".gguf") {
    if (const auto name = find_mmproj(place.file->path().filename(), place.folder.list())) {
      const fs::path& path = *opened_.insert((place.folder / *name).fetch()).first;
      observer_.notice(fmt::format("using the vision tower {}.", path.string()));
      return from_mmproj(read_weights(path));
    }
  }
  if (!place.checkpoint) return tensors(host_of(reader));
  for (const std::string& name : place.checkpoint->files_in(reader))
    opened_.insert((place.folder.parent() / name).path());
  return place.checkpoint->tensors(reader);
}

std::string ModelFiles::remedy_for_lack_of(const std::string& reader) const {
  const Place place = place_of(host_of(reader));
  const std::string flag = flag_of(host_of(reader));
  if (!place.checkpoint || place.checkpoint->receipt().format_version > 1)
    return fmt::format("Give {} a file that has one{}.", flag,
                       reader == kVisionTower ? ", or put a GGUF's mmproj file beside it" : "");
  const Receipt& receipt = place.checkpoint->receipt();
  return fmt::format(
      "Format 1 kept none. Add {0} {1}, or make the checkpoint again: linocut quantize -m {1} "
      "--scheme {2} -o NEW",
      flag,
      receipt.source_model + (receipt.source_revision.empty() ? "" : "@" + receipt.source_revision),
      receipt.scheme);
}

std::multimap<fs::path, std::string> ModelFiles::pinned_hashes() const {
  std::multimap<fs::path, std::string> hashes;
  for (const auto& [name, hash] : pins_) {
    const size_t before = hashes.size();
    if (fs::is_regular_file(name)) {
      hashes.emplace(name, hash);
      continue;
    }
    for (const fs::path& path : opened_) {
      if (path.string().ends_with("/" + name)) hashes.emplace(path, hash);
    }
    if (hashes.size() > before) continue;
    fail("{}: is no file, nor the name of one of the model's weight files. Correct --sha256.",
         name);
  }
  if (!foreign_receipt_) return hashes;
  const ForeignReceipt& receipt = *foreign_receipt_;
  for (const auto& [name, hash] : receipt.sha256)
    hashes.emplace(receipt.path.parent_path() / kTransformer / name, hash);
  if (!base_ || base_->path() == receipt.path.parent_path()) return hashes;
  const std::string revision =
      base_->repository().empty() ? revision_of_folder(base_->path()) : base_->revision();
  if (revision != receipt.source_revision) {
    fail(
        "{}: its source_revision is {}, and {} is {}. Use that revision of the base model, from "
        "the hub or with its {}.",
        receipt.path.string(), receipt.source_revision, base_->path().string(),
        revision.empty() ? "of an unknown one" : revision, ForeignReceipt::kBaseName);
  }
  return hashes;
}

fs::path ModelFiles::tokenizer_path() const {
  const std::vector<fs::path> files = tokenizer_files();
  const Place place = place_of(kTokenizer);
  return place.file ? files[0] : place.folder.path();
}

std::vector<std::string> ModelFiles::tokenizer_names(const Place& place) {
  if (place.file) return {place.file->path().filename()};
  std::vector<std::string> names{"tokenizer.json", "tokenizer_config.json"};
  if (!(place.folder / names[0]).is_file()) names.insert(names.end(), {"vocab.json", "merges.txt"});
  std::erase_if(names, [&](const std::string& name) {
    const bool recorded =
        place.checkpoint && place.checkpoint->receipt().files.contains(place.name() + "/" + name);
    return !recorded && !(place.folder / name).is_file();
  });
  return names;
}

std::vector<fs::path> ModelFiles::tokenizer_files() const {
  const Place place = place_of(kTokenizer);
  std::vector<fs::path> files;
  for (const std::string& name : tokenizer_names(place)) files.push_back(small_file(place, name));
  return files;
}

// On the hub an index stands for its shards, since a commit never changes.
std::vector<Location> ModelFiles::weights_in(const Place& place) {
  std::vector<std::string> names;
  const std::optional<Location> file = place.file ? place.file : find_weights(place.folder);
  if (place.checkpoint || !file) {
    names = place.checkpoint ? place.checkpoint->files_in(place.name()) : place.folder.list();
    std::erase_if(names, [](const std::string& name) { return !has_weights_extension(name); });
  } else {
    if (file->repository().empty() && file->path().extension() == ".json")
      names = shard_names(file->path());
    names.push_back(file->path().filename());
  }
  std::vector<Location> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(place.folder / fs::path(name).filename());
  return files;
}

std::vector<Location> ModelFiles::locations() const {
  std::vector<Location> files;
  const auto add = [&](const Location& folder, const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if ((folder / name).is_file()) files.push_back(folder / name);
    }
  };
  if (base_) add(*base_, {kIndexName, kReceiptName, "scheduler/scheduler_config.json"});
  for (const std::string component : kReplaceable) {
    if (!base_ && !is_replaced(component)) continue;
    const Place place = place_of(component);
    if (place.checkpoint) add(place.folder.parent(), {kReceiptName});
    if (component == kTokenizer) {
      add(place.folder, tokenizer_names(place));
      continue;
    }
    if (base_) add(*base_ / component, {"config.json"});
    add(place.folder, {"config.json", kW8a8Description});
    std::ranges::move(weights_in(place), std::back_inserter(files));
  }
  return files;
}

std::vector<fs::path> ModelFiles::paths() const {
  std::set<fs::path> paths = opened_;
  for (const Location& file : locations()) paths.insert(file.path());
  if (foreign_receipt_) paths.insert(foreign_receipt_->path);
  return {paths.begin(), paths.end()};
}

std::string ModelFiles::stamp() const {
  std::string stamps;
  // A path in the hub's cache names its repository and commit.
  for (const Location& file : locations())
    stamps += (file.repository().empty() ? stamp_of(file.path()) : file.path().string()) + "\n";
  return stamps;
}

}  // namespace linocut
