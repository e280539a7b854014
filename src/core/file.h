#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace linocut {

namespace fs = std::filesystem;

// An open file with positioned reads and writes, which any number of threads may share.
class File {
 public:
  static File open(const fs::path& path);
  // Errors name `shown_as`, the path that the user knows.
  static File create(const fs::path& path, const fs::path& shown_as);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& path() const { return path_; }
  int64_t size() const;
  void read(int64_t offset, std::span<std::byte> into) const;
  std::string read(int64_t offset, int64_t count) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  // Claims the disk space now, so that a full disk is reported before the work is done.
  void reserve(int64_t bytes) const;
  // Returns once the data is on disk: some file systems report a full disk only here.
  void sync() const;

 private:
  File(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  fs::path path_;
};

// A file, link or folder that is built in a hidden folder beside its target, and removed unless it
// is committed. The first one that a process makes in a folder sweeps that folder.
class StagedPath {
 public:
  // Missing parent folders are made.
  explicit StagedPath(fs::path target);
  StagedPath(const StagedPath&) = delete;
  StagedPath& operator=(const StagedPath&) = delete;
  ~StagedPath();

  // Nothing is there yet.
  const fs::path& path() const { return staged_; }
  // Makes it a file.
  void write(std::string_view bytes) const;

  // Replaces a file at the target, and takes over its permissions. A link is replaced itself, and
  // what it led to stays as it is.
  void commit();
  // Under any name in the target's folder. False, with nothing changed, if that name is taken.
  [[nodiscard]] bool commit_as(const fs::path& name);
  // Of a folder: moves its files into the target's folder, in place of those that `replaced` names
  // there. All else stays. If the process is killed halfway, a sweep finishes or undoes the change.
  void commit_contents(std::span<const fs::path> replaced);

 private:
  fs::path target_;
  fs::path hidden_;
  fs::path staged_;
  int lock_ = -1;
};

// Clears away what killed processes had staged in the folder.
void sweep(const fs::path& folder);
bool is_staged(std::string_view name);

[[noreturn]] void fail_to_write(const fs::path& path, int error_number);

// A path under the prefix that the library is installed in, or under its build tree.
fs::path installed(const fs::path& path);

// Differs once the path leads elsewhere, or the file has been written. Empty unless it is a file.
std::string stamp_of(const fs::path& path);

// Sorted. A folder that cannot be read has none.
std::vector<std::string> names_in(const fs::path& folder);

std::string read_file(const fs::path& path, int64_t max_bytes = int64_t{256} << 20);

// Refuses at once an output that write_file() would refuse after the work.
void check_writable(const fs::path& path);

// Refuses an output that is one of the inputs, or a folder that holds one, by whatever links.
void check_not_an_input(const fs::path& output, std::span<const fs::path> inputs);

// The file appears whole or not at all. Missing parent folders are made.
void write_file(const fs::path& path, std::string_view bytes);

}  // namespace linocut
