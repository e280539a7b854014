// StagedPath, and the sweep of those whose process is gone.
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <mutex>
#include <random>
#include <set>

#include "core/fail.h"
#include "core/file.h"

namespace linocut {
namespace {

constexpr std::string_view kPrefix = ".linocut-";
constexpr std::string_view kSuffix = ".partial";
constexpr size_t kDigits = 8;

// What a hidden folder holds.
constexpr const char* kLock = "lock";  // a file, since NFS does not share the locks of folders
constexpr const char* kNew = "new";
constexpr const char* kStepsAside = "old";     // files that are still being set aside
constexpr const char* kReplaced = "replaced";  // the same, once they all are

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

void check(int result, const fs::path& path) {
  if (result != 0) fail_to_write(path, errno);
}

void make_parents(const fs::path& path) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) fail_to_write(path, error.value());
}

bool move_if_free(const fs::path& from, const fs::path& to) {
  if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno == EEXIST) return false;
  if (errno != EINVAL && errno != ENOSYS) fail_to_write(to, errno);
  // NFS lacks that flag. There a link claims a file's name, and rename() spares a folder with
  // files.
  if (::link(from.c_str(), to.c_str()) == 0) {
    ::unlink(from.c_str());
    return true;
  }
  if (is_taken(to)) return false;
  check(::rename(from.c_str(), to.c_str()), to);
  return true;
}

// Where a file system or the user's rights allow it.
void copy_permissions(const fs::path& from, const fs::path& to) {
  struct stat old{};
  if (fs::is_symlink(to) || ::stat(from.c_str(), &old) != 0 || !S_ISREG(old.st_mode)) return;
  const bool same_group =
      ::chown(to.c_str(), old.st_uid, old.st_gid) == 0 || ::chown(to.c_str(), -1, old.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  char list[4096];
  if (const ssize_t size = ::getxattr(from.c_str(), kAccessList, list, sizeof list); size > 0) {
    ::setxattr(to.c_str(), kAccessList, list, size, 0);
  } else {
    ::removexattr(to.c_str(), kAccessList);
  }
  ::chmod(to.c_str(), old.st_mode & (same_group ? 0777 : 0707));
}

// By their names in it.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> names;
  if (fs::is_symlink(folder)) return names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!fs::is_directory(entry.symlink_status()))
      names.push_back(entry.path().lexically_relative(folder));
  }
  return names;
}

[[noreturn]] void fail_in_the_way(const fs::path& path) {
  fail("{}: is in the way, and linocut did not write it. Move it, or write elsewhere.",
       path.string());
}

void move_files(const fs::path& from, const fs::path& to) {
  for (const fs::path& name : files_under(from)) {
    make_parents(to / name);
    if (!move_if_free(from / name, to / name)) fail_in_the_way(to / name);
  }
}

// The name, or the linked folder on the way to it: what lies behind that may serve others too.
fs::path up_to_any_link(const fs::path& folder, const fs::path& name) {
  fs::path reached;
  for (const fs::path& part : name) {
    reached /= part;
    if (fs::is_symlink(folder / reached)) break;
  }
  return reached;
}

// A change that was cut short is finished or undone first. If that fails, its files are kept.
void clear_away(const fs::path& hidden, int lock) noexcept {
  try {
    if (fs::exists(hidden / kReplaced)) move_files(hidden / kNew, hidden.parent_path());
    if (fs::exists(hidden / kStepsAside)) move_files(hidden / kStepsAside, hidden.parent_path());
    for (const char* name : {kReplaced, kNew, kLock}) fs::remove_all(hidden / name);
    // NFS keeps the name of a removed file for as long as it is open.
    ::close(std::exchange(lock, -1));
    fs::remove_all(hidden);
  } catch (const std::exception&) {
    if (lock >= 0) ::close(lock);
  }
}

int open_lock(const fs::path& hidden, int flags) {
  return ::open((hidden / kLock).c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
}

// Makes the folder and gives its lock, or -1 if its name is taken or a sweep got there first.
int claim(const fs::path& hidden, const fs::path& shown_as) {
  if (::mkdir(hidden.c_str(), 0700) != 0) {
    if (errno != EEXIST) fail_to_write(shown_as, errno);
    return -1;
  }
  const int lock = open_lock(hidden, O_EXCL);
  if (lock < 0) {
    const int cause = errno;
    ::rmdir(hidden.c_str());
    if (cause != EEXIST && cause != ENOENT) fail_to_write(shown_as, cause);
    return -1;
  }
  // Where there are no locks, no sweep gets one either.
  const bool held = ::flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  if (held && is_taken(hidden / kLock)) return lock;
  ::close(lock);
  return -1;
}

// Listing a large folder for each picture would take longer than writing it.
void sweep_once(const fs::path& folder) {
  static std::mutex mutex;
  static std::set<fs::path> swept;
  const std::lock_guard lock(mutex);
  if (swept.insert(folder).second) sweep(folder);
}

}  // namespace

bool is_staged(std::string_view name) {
  return name.size() == kPrefix.size() + kDigits + kSuffix.size() && name.starts_with(kPrefix) &&
         name.ends_with(kSuffix);
}

void sweep(const fs::path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (!is_staged(entry->d_name)) continue;
    const fs::path hidden = folder / entry->d_name;
    struct stat status{};
    if (::lstat(hidden.c_str(), &status) != 0 || status.st_uid != ::geteuid()) continue;
    if (!S_ISDIR(status.st_mode)) {
      ::unlink(hidden.c_str());  // as version 0.1.0 staged a file
    } else if (const int lock = open_lock(hidden, 0); ::flock(lock, LOCK_EX | LOCK_NB) == 0) {
      clear_away(hidden, lock);
    } else if (lock >= 0) {
      ::close(lock);
    }
  }
}

StagedPath::StagedPath(fs::path target) : target_(std::move(target)) {
  make_parents(target_);
  const fs::path folder = fs::absolute(target_).parent_path();
  sweep_once(folder);
  while (lock_ < 0) {
    hidden_ =
        folder / fmt::format("{}{:0{}x}{}", kPrefix, std::random_device()(), kDigits, kSuffix);
    lock_ = claim(hidden_, target_);
  }
  staged_ = hidden_ / kNew;
}

StagedPath::~StagedPath() { clear_away(hidden_, lock_); }

void StagedPath::write(std::string_view bytes) const {
  const File file = File::create(staged_, target_);
  file.write(0, std::as_bytes(std::span(bytes)));
  file.sync();
}

void StagedPath::commit() {
  copy_permissions(target_, staged_);
  check(::rename(staged_.c_str(), target_.c_str()), target_);
}

bool StagedPath::commit_as(const fs::path& name) { return move_if_free(staged_, name); }

void StagedPath::commit_contents(std::span<const fs::path> replaced) {
  const fs::path folder = hidden_.parent_path();
  const std::vector<fs::path> names = files_under(staged_);
  for (const fs::path& name : names) copy_permissions(folder / name, staged_ / name);
  const fs::path aside = hidden_ / kStepsAside;
  check(::mkdir(aside.c_str(), 0700), folder);
  for (const fs::path& listed : replaced) {
    const fs::path name = up_to_any_link(folder, listed);
    if (!is_taken(folder / name) || fs::is_directory(fs::symlink_status(folder / name))) continue;
    make_parents(aside / name);
    check(::rename((folder / name).c_str(), (aside / name).c_str()), folder / name);
  }
  for (const fs::path& name : names) {
    const fs::path path = folder / up_to_any_link(folder, name);
    if (is_taken(path)) fail_in_the_way(path);
    make_parents(path);
  }
  check(::rename(aside.c_str(), (hidden_ / kReplaced).c_str()), folder);
  move_files(staged_, folder);
}

}  // namespace linocut
