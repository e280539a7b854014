#include "checkpoint/checkpoint_writer.h"

#include <dirent.h>
#include <sys/file.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "checkpoint/checksums.h"
#include "core/fail.h"
#include "formats/containers/safetensors.h"
#include "hash/digest.h"
#include "weights/loader.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

// Small enough that the shards' SHA-256 hashes keep several threads busy.
constexpr int64_t kShardBytes = 1'000'000'000;

// Matrices are stored as they are used. The rest keep their type, because the loader works on
// them before it rounds.
DType written_type(const Binding& binding) {
  if (binding.keeps_type) return binding.values.type.value();
  if (binding.kind == WeightKind::kHostTable) return DType::kBf16;
  return binding.kind == WeightKind::kMatrix ? binding.weight->type : binding.values.type.value();
}

std::vector<SafetensorsWriter::Entry> entries_of(std::span<const Binding> bindings) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Binding& binding : bindings) {
    const DType type = written_type(binding);
    const Shape& shape = binding.values.shape;
    entries.push_back({binding.name, container_type(type), container_shape(type, shape)});
    if (!is_quantized(type)) continue;
    entries.push_back({binding.name + kScaleSuffix, DType::kF32,
                       type == DType::kFp4 ? Shape() : Shape{shape[0], 1}});
  }
  return entries;
}

// The files of the earlier checkpoint, by their names in the target.
std::vector<fs::path> replaceable_in(const fs::path& target, bool replace) {
  const bool is_folder = fs::is_directory(target);
  if (is_folder ? std::ranges::all_of(names_in(target), is_staged) : !fs::exists(target)) return {};
  if (!is_folder || !fs::exists(target / kReceiptName)) {
    fail(
        "{}: exists and is not a linocut checkpoint, so even --force leaves it alone. Name a new "
        "or empty folder.",
        target.string());
  }
  std::vector<fs::path> names{kReceiptName};
  try {
    for (const auto& [name, record] : read_receipt(target / kReceiptName).files)
      names.emplace_back(name);
  } catch (const Error& error) {
    fail(
        "{}: has no valid receipt to tell which files are linocut's, so even --force leaves it "
        "alone. Name a new or empty folder. {}",
        target.string(), error.what());
  }
  if (!replace) {
    fail("{}: is already a checkpoint. Name another folder, or add --force to replace it.",
         target.string());
  }
  return names;
}

// Version 0.1.0 set a whole folder aside to delete it. The user's own files in one are kept.
void sweep_set_aside(const fs::path& folder) {
  std::error_code ignored;
  for (const std::string& name : names_in(folder)) {
    const fs::path path = folder / name;
    if (!name.starts_with(".linocut-") || !name.ends_with(".replaced") || fs::is_symlink(path))
      continue;
    for (const char* own : {"transformer", "text_encoder", "vae", "tokenizer", "scheduler",
                            "model_index.json", kReceiptName})
      fs::remove_all(path / own, ignored);
    fs::remove(path, ignored);
  }
}

// Processes that hold one on the same folder take turns.
auto lock_folder(const fs::path& path) {
  std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (folder) flock(dirfd(folder.get()), LOCK_EX);
  return folder;
}

}  // namespace

fs::path CheckpointWriter::check_target(const fs::path& output, bool replace) {
  if (output.empty()) fail("the output folder has no name. Give one with -o.");
  // Without "..", a link or a trailing slash, so that it has a parent to be staged in.
  fs::path target = (fs::weakly_canonical(fs::absolute(output)) / "").parent_path();
  sweep(target.parent_path());
  sweep_set_aside(target.parent_path());
  const auto turn = lock_folder(target);
  sweep(target);
  replaceable_in(target, replace);
  return target;
}

// A folder that exists is staged in and never moved: it may be a mount, or hold the user's files.
CheckpointWriter::CheckpointWriter(const fs::path& output, bool replace, Observer& observer)
    : target_(check_target(output, replace)),
      replace_(replace),
      target_existed_(fs::exists(target_)),
      observer_(observer),
      staged_(target_existed_ ? target_ / kReceiptName : target_) {}

File CheckpointWriter::create(const std::string& name) const {
  std::error_code reported_on_create;
  fs::create_directories((staged_.path() / name).parent_path(), reported_on_create);
  return File::create(staged_.path() / name, target_ / name);
}

void CheckpointWriter::write_text(const std::string& name, std::string_view text) const {
  const File file = create(name);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync();
}

// Hashing and flushing a file overlap the writing of the next.
void CheckpointWriter::seal(const std::string& name) {
  sealing_.push_back(std::async(
      std::launch::async, [this, path = staged_.path() / name, &record = written_.files[name]] {
        record.bytes = fs::file_size(path);
        record.sha256 = sha256_of(path, observer_);
      }));
}

void CheckpointWriter::add_text(const std::string& name, std::string_view text) {
  write_text(name, text);
  seal(name);
}

void CheckpointWriter::write_shard(const std::string& name, std::span<const Binding> bindings) {
  struct Sum {
    RowChecksum layout;
    std::atomic<uint64_t> value = 0;
  };
  const auto entries = entries_of(bindings);
  std::map<std::string, std::unique_ptr<Sum>> sums;
  for (const auto& entry : entries) sums[entry.name].reset(new Sum{{entry.shape, entry.type}});
  const auto file = std::make_shared<SafetensorsWriter>(
      create(name), entries,
      Metadata{{"format", "pt"}, {kVersionKey, std::to_string(kFormatVersion)}});
  const auto put = [&](const std::string& tensor, int64_t offset, const void* data, size_t size) {
    const std::span bytes(static_cast<const std::byte*>(data), size);
    sums.at(tensor)->value += sums.at(tensor)->layout.of(offset, bytes);
    file->write(tensor, offset, bytes);
  };

  const std::vector<Piece> pieces = cut_into_pieces(bindings);
  stream(pieces.size(), "write " + name.substr(0, name.rfind('.')), observer_, [&](int64_t i) {
    const auto& [binding, first, rows, cols] = pieces[i];
    const Tensor host = read_packed(pieces[i], written_type(*binding));
    put(binding->name, first * host.row_bytes, host.data, rows * host.row_bytes);
    const int64_t scales = host.type == DType::kFp4 ? first == 0 : rows;
    if (host.scales == nullptr || scales == 0) return;
    put(binding->name + kScaleSuffix, first * sizeof(float), host.scales, scales * sizeof(float));
  });

  Receipt::FileRecord& record = written_.files[name];
  record.header_checksum = file->header_checksum();
  for (const auto& [tensor, sum] : sums) record.tensor_checksums[tensor] = to_hex(sum->value);
  sealing_.push_back(std::async(std::launch::async, [file] { file->finish(); }));
  seal(name);
}

void CheckpointWriter::write(const BoundComponent& component) {
  std::vector<Binding> bindings = component.all();
  for (Binding& binding : bindings) binding.keeps_type = host_of(component.name) == kVae;
  find_fp4_scales(bindings, "scan " + component.name, observer_);
  int shard = 0;
  for (std::span<const Binding> rest = bindings; !rest.empty();) {
    size_t count = 0;
    for (int64_t bytes = 0; count < rest.size() && bytes < kShardBytes; ++count) {
      bytes += packed_bytes(written_type(rest[count]), rest[count].values.elements());
    }
    // Not diffusers' name, because diffusers would load the codes and drop their scales.
    write_shard(fmt::format("{}/linocut-{:02}.safetensors", component.name, ++shard),
                rest.first(count));
    rest = rest.subspan(count);
  }
  if (host_of(component.name) == component.name) written_.weight_bytes += resident_bytes(bindings);
  Receipt::ComponentRecord& record = written_.components[component.name];
  record.quantized_layers = component.quantized_layers();
  for (const BoundLayer& layer : component.layers)
    record.layers.emplace_back(layer.names[0], layer.recipe);
}

void CheckpointWriter::commit(Receipt receipt) {
  for (size_t i = 0; i < sealing_.size(); ++i) {
    observer_.progress("flush", i, sealing_.size());
    sealing_[i].get();
  }
  observer_.progress("flush", 1, 1);
  receipt.weight_bytes = written_.weight_bytes;
  receipt.components = written_.components;
  receipt.files = written_.files;
  observer_.throw_if_cancelled();
  write_text(kReceiptName, to_json(receipt));
  if (target_existed_) {
    const auto turn = lock_folder(target_);
    staged_.commit_contents(replaceable_in(target_, replace_));
  } else if (!staged_.commit_as(target_)) {
    fail("{}: was made by another run meanwhile. Name another folder.", target_.string());
  }
}

}  // namespace linocut
