#include "hub/pinned.h"

#include "core/fail.h"
#include "hash/digest.h"
#include "hub/http.h"

namespace linocut {
namespace {

std::string download(const PinnedFile& file, hub::Settings settings, Observer& observer) {
  settings.token.clear();  // it is for the hub alone
  std::string bytes;
  bytes.reserve(file.size);
  const hub::Sink sink = [&](int64_t /*position*/, std::string_view piece) {
    if (std::ssize(bytes) + std::ssize(piece) > file.size) {
      fail("{}: sent more than the file's {} bytes. Check any proxy.", file.url, file.size);
    }
    bytes += piece;
    observer.progress("download", std::ssize(bytes), file.size);
  };
  const hub::Response response = hub::Http(settings, observer).get(std::string(file.url), 0, sink);
  if (!response.succeeded() || !response.failure.empty()) {
    fail("{}: cannot download ({}). Try again, or put the file in {}.", file.url,
         response.failure.empty() ? fmt::format("HTTP status {}", response.status)
                                  : response.failure,
         settings.own_cache.string());
  }
  if (!file.matches(bytes)) {
    fail("{}: sent a file whose SHA-256 is not {}. Check any proxy.", file.url, file.sha256);
  }
  return bytes;
}

}  // namespace

bool PinnedFile::matches(std::string_view bytes) const {
  return std::ssize(bytes) == size && Digest().add(bytes.data(), size).finish() == sha256;
}

std::string read_pinned(const PinnedFile& file, Observer& observer) {
  const hub::Settings settings = hub::read_settings();
  if (settings.own_cache.native().starts_with("~/")) {
    fail("HOME: is not set, so the cache cannot be found. Set XDG_CACHE_HOME to a folder.");
  }
  const fs::path path = settings.own_cache / file.name();
  std::error_code missing;
  if (fs::file_size(path, missing) == static_cast<uintmax_t>(file.size)) {
    std::string bytes = read_file(path, file.size);
    if (file.matches(bytes)) return bytes;
  }
  if (settings.offline) {
    fail("{}: is {}, and HF_HUB_OFFLINE is set. Unset it, or put {} there.", path.string(),
         missing ? "missing" : "damaged", file.url);
  }
  std::string bytes = download(file, settings, observer);
  write_file(path, bytes);
  return bytes;
}

}  // namespace linocut
