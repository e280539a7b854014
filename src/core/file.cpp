#include "core/file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>

#include "core/fail.h"

namespace linocut {

void fail_to_write(const fs::path& path, int error_number) {
  const bool full = error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
  fail("{}: cannot write: {}. {}", path.string(), std::strerror(error_number),
       full ? "Free some disk space, or write elsewhere." : "Choose a path that you can write to.");
}

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  if (file.descriptor_ < 0) {
    fail("{}: cannot open: {}. Check the path, or download the file again.", path.string(),
         std::strerror(errno));
  }
  if (!fs::is_regular_file(path)) fail("{}: is not a regular file. Check the path.", path.string());
  return file;
}

File File::create(const fs::path& path, const fs::path& shown_as) {
  File file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), shown_as);
  if (file.descriptor_ < 0) fail_to_write(shown_as, errno);
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  ::fstat(descriptor_, &status);
  return status.st_size;
}

void File::read(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      fail("{}: cannot read at byte {}: {}. Download or copy the file again.", path_.string(),
           offset, count < 0 ? std::strerror(errno) : "the file is truncated");
    }
    into = into.subspan(count);
    offset += count;
  }
}

std::string File::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void File::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_, errno);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::reserve(int64_t bytes) const {
  if (::fallocate(descriptor_, 0, 0, bytes) != 0 && errno != EOPNOTSUPP && errno != EINTR) {
    fail_to_write(path_, errno);
  }
}

void File::sync() const {
  if (::fdatasync(descriptor_) != 0) fail_to_write(path_, errno);
}

fs::path installed(const fs::path& path) {
  static const fs::path prefix = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&installed), &library);
    return fs::weakly_canonical(fs::weakly_canonical(library.dli_fname).parent_path() /
                                LINOCUT_LIBDIR_TO_PREFIX);
  }();
  return prefix / path;
}

std::string stamp_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  // Archives and package stores give different files one date, and shards often have one size.
  const int64_t sampled = std::min<int64_t>(status.st_size, 64 << 10);
  const std::string middle = File::open(path).read((status.st_size - sampled) / 2, sampled);
  return fmt::format("{} {} {}.{} {:x}", fs::canonical(path).string(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     std::hash<std::string>()(middle));
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

std::string read_file(const fs::path& path, int64_t max_bytes) {
  const File file = File::open(path);
  if (file.size() > max_bytes) {
    fail("{}: has {} bytes, and such a file may have at most {}. Check that it is the right file.",
         path.string(), file.size(), max_bytes);
  }
  return file.read(0, file.size());
}

void check_writable(const fs::path& path) {
  if (fs::is_directory(path)) fail("{}: is a folder. Name a file.", path.string());
  if (fs::is_other(path)) fail("{}: is a pipe or a device. Name a file.", path.string());
  fs::path folder = fs::absolute(path).parent_path();
  while (!fs::exists(folder)) folder = folder.parent_path();
  if (!fs::is_directory(folder) || ::access(folder.c_str(), W_OK) != 0) {
    fail("{}: is not a folder that you can write to. Choose another.", folder.string());
  }
}

void check_not_an_input(const fs::path& output, std::span<const fs::path> inputs) {
  std::error_code missing;
  for (const fs::path& input : inputs) {
    // Where its name is, and where its bytes are.
    const fs::path named = fs::canonical(fs::absolute(input).parent_path(), missing);
    for (fs::path path : {named, fs::canonical(input, missing)}) {
      for (; path.has_relative_path(); path = path.parent_path()) {
        if (!fs::equivalent(path, output, missing)) continue;
        fail("{}: {} the input {}. Write the output elsewhere.", output.string(),
             fs::is_directory(output) ? "holds" : "is", input.string());
      }
    }
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  StagedPath staged(path);
  staged.write(bytes);
  staged.commit();
}

}  // namespace linocut
