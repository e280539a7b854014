#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "linocut/observer.h"

namespace linocut {

// `org/name[/path][@revision]`
struct HubId {
  std::string repository;  // org/name
  std::string path;        // a file or folder inside it, or empty
  std::string revision = "main";
};

// Empty if the text does not have the form of an id.
std::optional<HubId> parse_hub_id(std::string_view text);

// One commit of a model repository, as a folder in the standard Hugging Face cache.
class HubSnapshot {
 public:
  // Resolves the revision and lists its files: from the hub, or from the cache when offline.
  HubSnapshot(const HubId& id, Observer& observer);
  ~HubSnapshot();

  const std::string& commit() const;
  const std::filesystem::path& folder() const;
  // Whether the commit has this file. Paths are relative to the repository's root.
  bool has(const std::string& path) const;
  // The names of the files directly in one of its folders. Offline, those that are cached.
  std::vector<std::string> list(const std::string& path) const;
  // Makes these files present under folder(), and downloads only those that are not.
  void fetch(const std::vector<std::string>& paths);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace linocut
