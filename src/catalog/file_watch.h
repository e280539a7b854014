#pragma once

#include <sys/stat.h>

#include <map>
#include <set>

#include "core/file.h"

namespace linocut {

// Notices when files are overwritten or replaced. One that is only removed stays readable for those
// who have it open, so that is no change.
class FileWatch {
 public:
  FileWatch() = default;
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  // Those that it knows keep their first state.
  void add(const std::set<fs::path>& paths);
  // Throws ModelChanged.
  void require_unchanged();

 private:
  struct Watched {
    int descriptor = -1;
    struct stat status{};
  };

  std::map<fs::path, Watched> files_;
};

}  // namespace linocut
