#include "formats/containers/safetensors.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "core/fail.h"
#include "core/json.h"
#include "formats/containers/tensor_file.h"
#include "hash/digest.h"

namespace linocut {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read as they are stored");

constexpr int64_t kMaxHeaderBytes = 100'000'000;

struct ElementType {
  std::string_view name;
  int bits;
  std::optional<DType> type;
};

constexpr ElementType kElementTypes[] = {{"F32", 32, DType::kF32},
                                         {"BF16", 16, DType::kBf16},
                                         {"F16", 16, DType::kF16},
                                         {"F8_E4M3", 8, DType::kFp8},
                                         {"F64", 64},
                                         {"I64", 64},
                                         {"U64", 64},
                                         {"C64", 64},
                                         {"I32", 32},
                                         {"U32", 32},
                                         {"I16", 16},
                                         {"U16", 16},
                                         {"I8", 8, DType::kInt8},
                                         {"U8", 8, DType::kU8},
                                         {"BOOL", 8},
                                         {"F8_E5M2", 8, DType::kE5m2},
                                         {"F8_E8M0", 8},
                                         {"F8_E4M3FNUZ", 8},
                                         {"F8_E5M2FNUZ", 8},
                                         {"F6_E2M3", 6},
                                         {"F6_E3M2", 6},
                                         {"F4", 4}};

template <typename Matches>
const ElementType* find_type(Matches matches) {
  const auto* found = std::find_if(std::begin(kElementTypes), std::end(kElementTypes), matches);
  return found == std::end(kElementTypes) ? nullptr : found;
}

[[noreturn]] void fail_damaged(const fs::path& path, std::string_view cause) {
  fail("{}: {}. Download or copy the file again.", path.string(), cause);
}

std::string read_header(const File& file) {
  uint64_t length = 0;
  if (file.size() >= 8) file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length == 0 || length > kMaxHeaderBytes) {
    fail(
        "{}: is not a safetensors file. If it is a Git LFS pointer, run git lfs pull; otherwise "
        "download it again.",
        file.path().string());
  }
  if (static_cast<int64_t>(8 + length) > file.size())
    fail_damaged(file.path(), "the file is truncated in its header");
  return file.read(8, length);
}

std::optional<Shape> sizes_under(const Json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) return {};
  for (const Json& size : entry[key]) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() >> 60 != 0) return {};
  }
  return entry[key].get<Shape>();
}

struct Extent {
  int64_t begin, end;
  auto operator<=>(const Extent&) const = default;
};

Extent parse_entry(const fs::path& path, const std::string& name, const Json& entry,
                   StoredTensor& tensor) {
  const auto shape = sizes_under(entry, "shape");
  const auto offsets = sizes_under(entry, "data_offsets");
  const ElementType* type = find_type([&](const ElementType& known) {
    return entry.contains("dtype") && entry["dtype"] == std::string(known.name);
  });
  if (!shape || !offsets || offsets->size() != 2 || type == nullptr) {
    fail_damaged(path, fmt::format("tensor {:?} has no valid dtype, shape and offsets", name));
  }
  int64_t bits = type->bits;
  bool overflow = false;
  for (const int64_t size : *shape) overflow |= __builtin_mul_overflow(bits, size, &bits);
  const Extent extent{offsets->at(0), offsets->at(1)};
  if (overflow || bits != (extent.end - extent.begin) * 8) {
    fail_damaged(path, fmt::format("the shape of tensor {:?} does not match its bytes", name));
  }
  tensor = {path.string(), std::string(type->name), type->type, *shape};
  return extent;
}

}  // namespace

TensorSet read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<TensorFile>(path);
  const std::string text = read_header(file->raw());
  const int64_t data_start = 8 + text.size();
  const Json header = parse_json_object(text, path.string());
  TensorSet set{.origin = path.string(), .header_checksum = xxh3_of(text)};
  std::vector<Extent> extents;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) set.metadata[key] = value;
      }
      continue;
    }
    StoredTensor& tensor = set.tensors[name];
    const Extent extent = extents.emplace_back(parse_entry(path, name, entry, tensor));
    const int64_t start = data_start + extent.begin;
    file->add_tensor(start, extent.end - extent.begin, tensor.shape);
    tensor.read = [file, start](int64_t at, std::span<std::byte> to) {
      file->read(start + at, to);
    };
  }

  std::sort(extents.begin(), extents.end());
  int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end) fail_damaged(path, "its tensors overlap or leave a gap");
    end = extent.end;
  }
  if (const int64_t size = file->raw().size(); data_start + end != size) {
    fail_damaged(path, fmt::format("the file is {}: it has {} bytes, and its header describes {}",
                                   data_start + end > size ? "truncated" : "too long", size,
                                   data_start + end));
  }
  file->check_tail();
  return set;
}

SafetensorsWriter::SafetensorsWriter(File file, std::vector<Entry> entries,
                                     const Metadata& metadata)
    : file_(std::move(file)) {
  // Wide types first, so that every tensor is aligned for readers that map the file.
  std::stable_sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return size_of(a.type) > size_of(b.type);
  });
  Json header{{"__metadata__", metadata}};
  int64_t end = 0;
  for (const Entry& entry : entries) {
    const int64_t begin = offsets_[entry.name] = end;
    end += element_count(entry.shape) * size_of(entry.type);
    const auto* type =
        find_type([&](const ElementType& known) { return known.type == entry.type; });
    header[entry.name] = {
        {"dtype", type->name}, {"shape", entry.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), 8), ' ');
  const uint64_t length = text.size();
  header_checksum_ = xxh3_of(text);
  data_start_ = 8 + length;
  file_.reserve(data_start_ + end);
  file_.write(0, std::as_bytes(std::span(&length, 1)));
  file_.write(8, std::as_bytes(std::span(text)));
}

void SafetensorsWriter::write(const std::string& name, int64_t offset,
                              std::span<const std::byte> bytes) const {
  file_.write(data_start_ + offsets_.at(name) + offset, bytes);
}

}  // namespace linocut
