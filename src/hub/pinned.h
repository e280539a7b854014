#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "linocut/observer.h"

namespace linocut {

// A file of known content at a URL outside the hub, small enough to hold in memory.
struct PinnedFile {
  std::string_view url;
  std::string_view sha256;
  int64_t size = 0;

  std::string_view name() const { return url.substr(url.rfind('/') + 1); }
  bool matches(std::string_view bytes) const;
};

// The content, from $XDG_CACHE_HOME/linocut. It is downloaded if it is missing or damaged there,
// unless HF_HUB_OFFLINE is set.
std::string read_pinned(const PinnedFile& file, Observer& observer);

}  // namespace linocut
