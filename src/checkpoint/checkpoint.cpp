#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "checkpoint/checksums.h"
#include "core/fail.h"
#include "formats/containers/safetensors.h"
#include "hash/digest.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

[[noreturn]] void fail_mismatch(const fs::path& path, std::string_view what) {
  fail(
      "{}: {} does not match the receipt. The file is damaged, edited, or belongs to another "
      "checkpoint: download or make it again.",
      path.string(), what);
}

void read_through(const StoredTensor& tensor, const Observer& observer) {
  const RowChecksum layout(tensor.shape, tensor.type.value_or(DType::kU8));
  std::vector<std::byte> rows(round_up(1 << 20, std::max<int64_t>(layout.row_bytes(), 1)));
  for (int64_t offset = 0; offset < layout.total_bytes(); offset += rows.size()) {
    observer.throw_if_cancelled();
    tensor.read(offset, std::span(rows).first(
                            std::min<int64_t>(rows.size(), layout.total_bytes() - offset)));
  }
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder, Fetch fetch)
    : folder_(std::move(folder)), fetch_(std::move(fetch)) {
  fetch_({kReceiptName});
  receipt_ = read_receipt(folder_ / kReceiptName);
}

const Receipt::FileRecord& Checkpoint::record_of(const std::string& name) const {
  const auto record = receipt_.files.find(name);
  if (record != receipt_.files.end()) return record->second;
  fail("{}: is not in the checkpoint's receipt. Remove it.", (folder_ / name).string());
}

std::vector<std::string> Checkpoint::files_in(const std::string& folder) const {
  std::vector<std::string> names;
  for (const auto& [name, record] : receipt_.files) {
    if (name.starts_with(folder + "/")) names.push_back(name);
  }
  return names;
}

fs::path Checkpoint::checked_file(const std::string& name, const Observer& observer) const {
  fetch_({name});
  fs::path path = folder_ / name;
  if (record_of(name).sha256 != sha256_of(path, observer)) fail_mismatch(path, "its SHA-256");
  return path;
}

TensorSet Checkpoint::read_shard(const std::string& name) const {
  const Receipt::FileRecord& record = record_of(name);
  const fs::path path = folder_ / name;
  TensorSet shard = read_safetensors(path);
  if (shard.header_checksum != record.header_checksum) fail_mismatch(path, "its header");
  for (auto& [tensor, stored] : shard.tensors) {
    const auto checksum = record.tensor_checksums.find(tensor);
    if (checksum == record.tensor_checksums.end())
      fail_mismatch(path, fmt::format("tensor {:?}", tensor));
    stored = checked_while_read(stored, tensor, checksum->second);
  }
  return shard;
}

TensorSet Checkpoint::tensors(const std::string& component) const {
  std::vector<std::string> shards = files_in(component);
  std::erase_if(shards, [](const std::string& name) { return !name.ends_with(".safetensors"); });
  fetch_(shards);
  TensorSet set{(folder_ / kReceiptName).string()};
  for (const std::string& name : shards) set.tensors.merge(read_shard(name).tensors);
  if (const auto found = receipt_.components.find(component); found != receipt_.components.end()) {
    set.layers = {found->second.layers.begin(), found->second.layers.end()};
    set.quantized_layers = found->second.quantized_layers;
  }
  return set;
}

void Checkpoint::check_everything(Observer& observer) const {
  std::vector<std::string> names;
  for (const auto& [name, record] : receipt_.files) names.push_back(name);
  stream(names.size(), "verify", observer, [&](int64_t i) {
    // Tensors first, since their errors say more.
    if (names[i].ends_with(".safetensors")) {
      for (const auto& [name, tensor] : read_shard(names[i]).tensors)
        read_through(tensor, observer);
    }
    checked_file(names[i], observer);
  });
}

}  // namespace linocut
