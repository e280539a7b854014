#include "core/file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

#include "core/fail.h"

namespace linocut {
namespace {

[[noreturn]] void fail_to_write(const fs::path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  fail("{}: cannot write: {}. {}", path.string(), std::strerror(code),
       full ? "Free some disk space, or write elsewhere." : "Choose a path that you can write to.");
}

fs::path hidden_beside(const fs::path& target, std::string_view extension = ".partial") {
  return target.parent_path() / fmt::format(".linocut-{:08x}{}", std::random_device()(), extension);
}

// The descriptor holds the lock. It is negative if another process does.
int lock_folder(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || ::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  ::close(descriptor);
  return -1;
}

}  // namespace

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

StagedPath::StagedPath(fs::path target)
    : target_(std::move(target)), staged_(hidden_beside(target_)) {
  std::error_code error;
  if (target_.has_parent_path()) fs::create_directories(target_.parent_path(), error);
  if (error) fail_to_write(target_, error.value());
}

StagedPath::~StagedPath() {
  std::error_code ignored;
  fs::remove_all(staged_, ignored);
  if (lock_ >= 0) ::close(lock_);
}

void StagedPath::make_folder() {
  std::error_code error;
  fs::create_directory(staged_, error);
  if (error) fail_to_write(target_, error.value());
  lock_ = lock_folder(staged_);
  for (const auto& entry : fs::directory_iterator(staged_.parent_path(), error)) {
    const fs::path& path = entry.path();
    const bool staged =
        path.filename().string().starts_with(".linocut-") && path.extension() == ".partial";
    // An empty one may be about to be locked.
    const int abandoned = staged && !fs::is_empty(path, error) ? lock_folder(path) : -1;
    if (abandoned < 0) continue;
    fs::remove_all(path, error);
    ::close(abandoned);
  }
}

void StagedPath::commit() {
  std::error_code error;
  // rename() cannot replace a folder that holds files, so the old one steps aside first.
  const bool swap = fs::is_directory(staged_) && fs::exists(target_);
  const fs::path old = hidden_beside(target_, ".replaced");
  if (swap) fs::rename(target_, old, error);
  if (error) fail_to_write(target_, error.value());
  fs::rename(staged_, target_, error);
  if (error) {
    if (swap) fs::rename(old, target_);
    fail_to_write(target_, error.value());
  }
  if (swap) fs::remove_all(old);
}

fs::path installed(const fs::path& path) {
  static const fs::path prefix = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&hidden_beside), &library);
    return fs::weakly_canonical(fs::weakly_canonical(library.dli_fname).parent_path() /
                                LINOCUT_LIBDIR_TO_PREFIX);
  }();
  return prefix / path;
}

std::string stamp_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  return fmt::format("{} {} {}.{}", fs::canonical(path).string(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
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
  fs::path folder = fs::absolute(path).parent_path();
  while (!fs::exists(folder)) folder = folder.parent_path();
  if (!fs::is_directory(folder) || ::access(folder.c_str(), W_OK) != 0) {
    fail("{}: is not a folder that you can write to. Choose another.", folder.string());
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  StagedPath staged(path);
  const File file = File::create(staged.path(), path);
  file.write(0, std::as_bytes(std::span(bytes)));
  file.sync();
  staged.commit();
}

}  // namespace linocut
