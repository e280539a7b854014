#include "formats/weight_files.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/fail.h"
#include "core/json.h"
#include "formats/containers/gguf.h"
#include "formats/containers/safetensors.h"
#include "formats/containers/torch_archive.h"
#include "formats/dialects/dialects.h"

namespace linocut {
namespace {

TensorSet read_container(const fs::path& path) {
  const File file = File::open(path);
  const std::string start = file.read(0, std::min<int64_t>(file.size(), 9));
  if (start.ends_with('{')) return read_safetensors(path);
  if (start.starts_with("GGUF")) return read_gguf(path);
  if (start.starts_with("PK\3\4")) return read_torch_archive(path);
  if (start.starts_with("\x80\x02\x8a\x0a")) {
    fail("{}: was saved by a PyTorch before 1.6. Load and save it with a later one.",
         path.string());
  }
  return read_safetensors(path);
}

std::map<std::string, std::string> read_index(const fs::path& index) {
  const Json listing = read_json_object(index).value("weight_map", Json());
  const auto is_shard = [](const Json& name) {
    const std::string text = name.is_string() ? name : "";
    return is_plain_file_name(text) && (text.ends_with(".safetensors") || text.ends_with(".bin"));
  };
  if (!listing.is_object() || !std::all_of(listing.begin(), listing.end(), is_shard)) {
    fail(
        "{}: its weight_map must give each tensor a .safetensors or .bin file in this folder. "
        "Download or copy the file again.",
        index.string());
  }
  return listing;
}

void add_shard(TensorSet shard, TensorSet& set) {
  set.tensors.merge(shard.tensors);
  if (!shard.tensors.empty()) {
    fail("{}: holds tensor {:?}, and so does another shard. Keep only one model's shards there.",
         shard.origin, shard.tensors.begin()->first);
  }
  set.metadata.merge(shard.metadata);
  if (set.dialect.empty()) set.dialect = shard.dialect;
  if (set.base_model.empty()) set.base_model = shard.base_model;
}

// Each shard must hold exactly what the index says.
TensorSet read_indexed(const fs::path& index) {
  auto unseen = read_index(index);
  TensorSet set{index.string()};
  for (const std::string& name : shard_names(index)) {
    TensorSet shard = read_container(index.parent_path() / name);
    for (const auto& [tensor, stored] : shard.tensors) {
      const auto listed = unseen.extract(tensor);
      if (listed.empty() || listed.mapped() != name) {
        fail(
            "{}: holds tensor {:?}, which {} does not list there. Take every shard and the index "
            "from the same model.",
            shard.origin, tensor, index.filename().string());
      }
    }
    add_shard(std::move(shard), set);
  }
  if (!unseen.empty()) {
    const auto& [tensor, name] = *unseen.begin();
    fail(
        "{}: tensor {:?} is missing, though the index lists it here. Download or copy the file "
        "again.",
        (index.parent_path() / name).string(), tensor);
  }
  return set;
}

// What programs save beside a model, and no model computes with: settings, tokenizers, and tables
// that follow from the config. Markers that change the picture, such as `v_pred`, are not here.
bool is_no_weight(const std::string& name) {
  constexpr std::string_view kEndings[] = {
      ".comfy_attention.config", ".logit_scale",  ".position_ids", ".inv_freq",
      ".original_inv_freq",      ".spiece_model", ".tekken_model", ".tokenizer_json"};
  const std::string dotted = "." + name;
  return dotted.contains(".model_sampling.") ||
         std::ranges::any_of(kEndings, [&](auto ending) { return dotted.ends_with(ending); });
}

// An all-in-one checkpoint is made of files that were each quantized in a way of their own.
void read_by_component(TensorSet& set) {
  std::map<std::string, StoredTensor> unread = std::exchange(set.tensors, {});
  TensorSet component = set;
  const std::string dialect = set.dialect;
  for (const std::string prefix : {"text_encoders.", "vae.", ""}) {
    for (auto next = unread.lower_bound(prefix);
         next != unread.end() && next->first.starts_with(prefix);)
      component.tensors.insert(component.tensors.end(), unread.extract(next++));
    if (component.tensors.empty()) continue;
    component.dialect = dialect;
    read_finegrained(component);
    read_comfy(component);
    if (!component.dialect.empty() && set.dialect != "comfy") set.dialect = component.dialect;
    set.tensors.merge(component.tensors);
  }
}

// ModelOpt comes before ComfyUI, whose header it may write too.
TensorSet with_dialects(TensorSet set, const fs::path& folder) {
  if (set.metadata.contains(kVersionKey)) fail_without_receipt(set.origin);
  std::erase_if(set.tensors, [](const auto& entry) { return is_no_weight(entry.first); });
  read_flattened_torchao(set);
  read_w8a8(set, folder);
  read_modelopt(set, folder);
  read_by_component(set);
  return set;
}

}  // namespace

void fail_without_receipt(const fs::path& part) {
  fail(
      "{}: is part of a linocut checkpoint that has no receipt: {} is missing. The checkpoint is "
      "unfinished or incomplete: download or make it again.",
      part.string(), kReceiptName);
}

bool is_plain_file_name(std::string_view name) {
  return name.size() < 256 && name.find_first_not_of('.') != std::string_view::npos &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

std::vector<std::string> shard_names(const fs::path& index) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : read_index(index)) names.insert(shard);
  return {names.begin(), names.end()};
}

TensorSet read_weights(const fs::path& path) {
  return with_dialects(path.extension() == ".json" ? read_indexed(path) : read_container(path),
                       path.parent_path());
}

TensorSet read_weights(const std::vector<fs::path>& shards) {
  const fs::path folder = shards.at(0).parent_path();
  TensorSet set{folder.string()};
  for (const fs::path& shard : shards) add_shard(read_container(shard), set);
  return with_dialects(std::move(set), folder);
}

}  // namespace linocut
