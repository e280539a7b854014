#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/file.h"
#include "hub/hub.h"

namespace linocut {

// A file or folder, on disk or in a hub repository.
class Location {
 public:
  // A path that exists, "demo", or a hub id. One that could be a mistyped path needs a revision.
  static Location resolve(const std::string& text, Observer& observer);

  // Where it is on disk, or will be once fetched.
  const fs::path& path() const { return path_; }
  // Empty for a local path.
  const std::string& repository() const { return repository_; }

  // What others may be told: the repository, or only the last name of a local path.
  std::string public_name() const;
  // Empty for a local path.
  std::string revision() const { return snapshot_ ? snapshot_->commit() : ""; }

  Location operator/(const std::string& name) const;
  Location parent() const;
  bool is_file() const;
  std::vector<std::string> list() const;
  // Downloads the file, if it is on the hub and not in the cache.
  const fs::path& fetch() const;
  // The same for files in this folder, under one progress bar.
  void fetch(const std::vector<std::string>& names) const;

 private:
  std::string in_repository() const;

  fs::path path_;
  std::string repository_;
  std::shared_ptr<HubSnapshot> snapshot_;
};

}  // namespace linocut
