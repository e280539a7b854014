#include "catalog/file_watch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <tuple>

#include "linocut/error.h"

namespace linocut {
namespace {

// A copy may keep the size and put back the time of writing. It cannot put back the time of the
// last change, which a new mode, owner or link moves too.
bool was_written(const struct stat& before, const struct stat& now) {
  const auto contents = [](const struct stat& status) {
    return std::tie(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  };
  const auto change = [](const struct stat& status) {
    return std::tie(status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  };
  const auto attributes = [](const struct stat& status) {
    return std::tie(status.st_mode, status.st_uid, status.st_gid, status.st_nlink);
  };
  return contents(before) != contents(now) ||
         (change(before) != change(now) && attributes(before) == attributes(now));
}

}  // namespace

FileWatch::~FileWatch() {
  for (const auto& [path, file] : files_) ::close(file.descriptor);
}

void FileWatch::add(const std::set<fs::path>& paths) {
  for (const fs::path& path : paths) {
    const auto [entry, is_new] = files_.try_emplace(fs::absolute(path));
    if (!is_new) continue;
    entry->second.descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ::fstat(entry->second.descriptor, &entry->second.status);
  }
}

void FileWatch::require_unchanged() {
  for (auto& [path, file] : files_) {
    struct stat now{};
    struct stat at_path{};
    ::fstat(file.descriptor, &now);
    const bool replaced = ::stat(path.c_str(), &at_path) == 0 && at_path.st_ino != now.st_ino;
    if (replaced || was_written(file.status, now)) {
      throw ModelChanged(fmt::format(
          "{}: has changed since the model was opened. Start again, to load the new weights.",
          path.string()));
    }
    file.status = now;
  }
}

}  // namespace linocut
