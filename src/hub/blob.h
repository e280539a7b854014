#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "core/file.h"
#include "hash/digest.h"
#include "linocut/observer.h"

namespace linocut::hub {

// A file's content, by which the cache names it.
struct Blob {
  std::string hash;  // SHA-256 for a file in large-file storage, else git's SHA-1
  int64_t size = 0;
};

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void fail_to_cache(const fs::path& path, int code);

// Waits for the lock that huggingface_hub takes too, and holds it until the stream closes.
Stream lock_blob(const fs::path& lock, std::string_view shown_as, Observer& observer);

// A download in progress, kept as `<target>.incomplete` from one run to the next. The caller holds
// the blob's lock.
class PartialBlob {
 public:
  static fs::path path_for(const fs::path& target) { return target.string() + ".incomplete"; }

  PartialBlob(fs::path target, Blob blob, const Observer& observer);
  ~PartialBlob();

  int64_t size() const { return size_; }
  int64_t full_size() const { return blob_.size; }
  void append(std::string_view bytes);
  // Moves the file to the target if its size and hash are right, and empties it otherwise.
  bool commit();

 private:
  void start_hash();

  fs::path target_;
  fs::path path_;
  Blob blob_;
  Stream file_;
  Digest hash_;
  int64_t size_ = 0;
};

}  // namespace linocut::hub
