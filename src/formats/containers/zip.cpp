#include "formats/containers/zip.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"

namespace linocut {
namespace {

constexpr uint64_t kMaxDirectoryBytes = 16 << 20;
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kRecordBytes = 46;
constexpr size_t kLocalBytes = 30;
constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;

void require(const File& file, bool holds, std::string_view cause) {
  if (holds) return;
  fail("{}: is not a whole torch.save archive: {}. Download it again.", file.path().string(),
       cause);
}

uint64_t field(std::string_view record, size_t at, size_t bytes) {
  uint64_t value = 0;
  record.copy(reinterpret_cast<char*>(&value), bytes, at);
  return value;
}

bool lies_within(uint64_t offset, uint64_t size, uint64_t end) {
  return offset <= end && size <= end - offset;
}

std::string read_bytes(const File& file, uint64_t offset, uint64_t size) {
  require(file, lies_within(offset, size, file.size()), "a record lies outside the file");
  return file.read(offset, size);
}

std::string read_directory(const File& file) {
  // A comment of up to 64 KiB may follow the end record.
  const uint64_t length = std::min<uint64_t>(file.size(), kLocatorBytes + kEndBytes + 0xFFFF);
  const std::string tail = read_bytes(file, file.size() - length, length);
  const size_t end = tail.rfind("PK\5\6");
  require(file, lies_within(end, kEndBytes, length), "its directory is missing");
  uint64_t size = field(tail, end + 12, 4);
  uint64_t offset = field(tail, end + 16, 4);
  if (end >= kLocatorBytes && tail.compare(end - kLocatorBytes, 4, "PK\6\7") == 0) {
    const std::string wide = read_bytes(file, field(tail, end - kLocatorBytes + 8, 8), kEnd64Bytes);
    require(file, wide.starts_with("PK\6\6"), "its ZIP64 directory is missing");
    size = field(wide, 40, 8);
    offset = field(wide, 48, 8);
  }
  require(file, size <= kMaxDirectoryBytes, "its directory is too large");
  return read_bytes(file, offset, size);
}

std::string_view zip64_fields(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view content = extra.substr(4, field(extra, 2, 2));
    if (field(extra, 0, 2) == 1) return content;
    extra.remove_prefix(4 + content.size());
  }
  return {};
}

ZipEntry locate(const File& file, std::string_view record, std::string_view extra) {
  std::string_view wide = zip64_fields(extra);
  const auto next = [&](size_t at) {
    if (field(record, at, 4) != kSeeZip64) return field(record, at, 4);
    require(file, wide.size() >= 8, "a ZIP64 field is missing");
    return field(std::exchange(wide, wide.substr(8)), 0, 8);
  };
  const uint64_t size = next(24);
  const uint64_t stored_size = next(20);
  const uint64_t header = next(42);
  // The local header has its own extra field, which aligns the bytes.
  const std::string local = read_bytes(file, header, kLocalBytes);
  const uint64_t offset = header + kLocalBytes + field(local, 26, 2) + field(local, 28, 2);
  require(
      file,
      local.starts_with("PK\3\4") && stored_size == size && lies_within(offset, size, file.size()),
      "an entry is not where its directory says");
  return {static_cast<int64_t>(offset), static_cast<int64_t>(size),
          static_cast<uint32_t>(field(record, 16, 4))};
}

}  // namespace

std::map<std::string, ZipEntry> list_zip(const File& file) {
  const std::string directory = read_directory(file);
  std::map<std::string, ZipEntry> entries;
  for (std::string_view rest = directory; !rest.empty();) {
    require(file, rest.size() >= kRecordBytes && rest.starts_with("PK\1\2"),
            "its directory is damaged");
    const size_t name_bytes = field(rest, 28, 2);
    const size_t extra_bytes = field(rest, 30, 2);
    const size_t length = kRecordBytes + name_bytes + extra_bytes + field(rest, 32, 2);
    require(file, length <= rest.size(), "its directory is damaged");
    const std::string name(rest.substr(kRecordBytes, name_bytes));
    if (field(rest, 10, 2) != 0 || (field(rest, 8, 2) & 1) != 0) {
      fail("{}: its entry {:?} is compressed or encrypted. Use the file as torch.save wrote it.",
           file.path().string(), name);
    }
    const ZipEntry entry = locate(file, rest, rest.substr(kRecordBytes + name_bytes, extra_bytes));
    require(file, entries.emplace(name, entry).second, "two entries have one name");
    rest.remove_prefix(length);
  }
  return entries;
}

}  // namespace linocut
