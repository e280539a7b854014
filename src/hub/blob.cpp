#include "hub/blob.h"

#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <vector>

#include "core/fail.h"
#include "hub/names.h"

namespace linocut::hub {
namespace {

Stream open_to_append(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail_to_cache(path, error.value());
  Stream stream(std::fopen(path.c_str(), "a+e"), std::fclose);
  if (!stream) fail_to_cache(path, errno);
  // Unbuffered, so that a killed process keeps all that it received.
  std::setvbuf(stream.get(), nullptr, _IONBF, 0);
  return stream;
}

}  // namespace

void fail_to_cache(const fs::path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  fail("{}: cannot write: {}. {}", path.string(), std::strerror(code),
       full ? "Free some disk space, or set HF_HUB_CACHE to a folder on a larger disk."
            : "Set HF_HUB_CACHE to a writable folder that supports locks and symbolic links.");
}

Stream lock_blob(const fs::path& lock, std::string_view shown_as, Observer& observer) {
  for (bool first = true;; first = false) {
    Stream stream = open_to_append(lock);
    const int descriptor = ::fileno(stream.get());
    if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
      // A lock on a file that its last holder deleted would exclude nobody.
      struct stat status{};
      if (::fstat(descriptor, &status) != 0 || status.st_nlink > 0) return stream;
    } else if (errno != EWOULDBLOCK) {
      fail_to_cache(lock, errno);
    }
    if (first) observer.notice(fmt::format("{}: waiting for another download of it.", shown_as));
    observer.throw_if_cancelled();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

PartialBlob::PartialBlob(fs::path target, Blob blob, const Observer& observer)
    : target_(std::move(target)),
      path_(path_for(target_)),
      blob_(std::move(blob)),
      file_(open_to_append(path_)) {
  start_hash();
  std::fseek(file_.get(), 0, SEEK_SET);
  std::vector<char> buffer(1 << 20);
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), file_.get())) {
    observer.throw_if_cancelled();
    hash_.add(buffer.data(), count);
    size_ += count;
  }
  if (std::ferror(file_.get()) != 0) {
    fail("{}: cannot read: {}. Delete it, and try again.", path_.string(), std::strerror(errno));
  }
}

PartialBlob::~PartialBlob() {
  std::error_code ignored;
  if (size_ == 0) fs::remove(path_, ignored);
}

void PartialBlob::start_hash() {
  const bool git = is_sha1(blob_.hash);
  hash_ = Digest(git ? "SHA1" : "SHA256");
  // Git hashes a header before the content, final zero byte included.
  const std::string header = fmt::format("blob {}", blob_.size);
  if (git) hash_.add(header.c_str(), header.size() + 1);
}

void PartialBlob::append(std::string_view bytes) {
  const size_t written = std::fwrite(bytes.data(), 1, bytes.size(), file_.get());
  size_ += written;
  if (written != bytes.size()) fail_to_cache(path_, errno);
  hash_.add(bytes.data(), bytes.size());
}

bool PartialBlob::commit() {
  const int descriptor = ::fileno(file_.get());
  if (size_ != blob_.size || hash_.finish() != blob_.hash) {
    if (::ftruncate(descriptor, 0) != 0) fail_to_cache(path_, errno);
    size_ = 0;
    start_hash();
    return false;
  }
  // Without the sync, a power cut could leave a blob with the right name and the wrong content.
  if (::fdatasync(descriptor) != 0 || std::rename(path_.c_str(), target_.c_str()) != 0) {
    fail_to_cache(target_, errno);
  }
  return true;
}

}  // namespace linocut::hub
