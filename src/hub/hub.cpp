#include "hub/hub.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/fail.h"
#include "hub/names.h"
#include "hub/remote.h"

namespace linocut {
namespace {

// Data arrives a few kilobytes at a time, which is too often to redraw a progress bar.
constexpr int64_t kReportBytes = 256 << 10;

// Follows links. -1 unless the path leads to a regular file.
int64_t size_of(const fs::path& path) {
  std::error_code ignored;
  return static_cast<int64_t>(fs::file_size(path, ignored));
}

std::string folder_name(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

// Relative, so that the cache can be moved or mounted elsewhere.
void link_blob(const fs::path& blob, const fs::path& link) {
  StagedPath staged(link);
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), staged.path(), error);
  if (error) hub::fail_to_cache(link, error.value());
  staged.commit();
}

}  // namespace

struct HubSnapshot::State {
  HubId id;
  Observer& observer;
  hub::Settings settings = hub::read_settings();
  fs::path root = settings.cache / folder_name(id.repository);
  hub::Remote remote{settings, id, observer};
  hub::Listing listing;
  fs::path folder;
  std::string offline_cause;  // empty while the hub answers

  fs::path blob_path(const hub::Blob& blob) const { return root / "blobs" / blob.hash; }
  fs::path ref_path() const { return root / "refs" / id.revision; }
  std::string_view offline_remedy() const {
    return settings.offline ? "Unset it to download." : "Check the network, and try again.";
  }

  std::string cached_commit() const;
  void resolve();
  void check_space(int64_t bytes) const;
  void download(const std::vector<std::string>& paths);
};

// Empty unless the cache has a snapshot of the revision.
std::string HubSnapshot::State::cached_commit() const {
  std::string commit = id.revision;
  if (!hub::is_sha1(commit) && size_of(ref_path()) > 0) {
    commit = read_file(ref_path());
    commit.erase(commit.find_last_not_of("\r\n") + 1);
  }
  std::error_code ignored;
  const bool found = hub::is_sha1(commit) && fs::is_directory(root / "snapshots" / commit, ignored);
  return found ? commit : "";
}

void HubSnapshot::State::resolve() {
  listing.commit = cached_commit();
  const bool cached = !listing.commit.empty();
  if (settings.offline) {
    offline_cause = "HF_HUB_OFFLINE is set";
    if (cached) return;
    fail("{}@{}: is not in the cache at {}, and {}. {}", id.repository, id.revision,
         settings.cache.string(), offline_cause, offline_remedy());
  }
  try {
    // With a copy at hand, a dead network is not worth waiting for more than once.
    listing = remote.list(cached ? 1 : hub::Remote::kAttempts);
  } catch (const hub::Unreachable& error) {
    if (!cached) throw;
    offline_cause = error.cause();
    observer.notice(fmt::format("{}: {}. Using the cached commit {:.7}.", id.repository,
                                offline_cause, listing.commit));
  }
}

void HubSnapshot::State::check_space(int64_t bytes) const {
  std::error_code error;
  fs::create_directories(root / "snapshots", error);
  if (error) hub::fail_to_cache(root, error.value());
  const fs::space_info space = fs::space(root, error);
  // Some network file systems report no size at all.
  if (!error && space.capacity > 0 && space.available < static_cast<uintmax_t>(bytes)) {
    fail(
        "{}: needs {:.2f} GB, and {} has {:.2f} GB free. Free some disk space, or set "
        "HF_HUB_CACHE to a folder on a larger disk.",
        id.repository, bytes / 1e9, settings.cache.string(), space.available / 1e9);
  }
}

// Gets the blobs of these files, each once, unless the cache has them from any commit.
void HubSnapshot::State::download(const std::vector<std::string>& paths) {
  struct Job {
    std::string path;
    int64_t done;
  };
  std::map<std::string, Job> jobs;  // by hash
  int64_t done = 0;
  int64_t total = 0;
  for (const std::string& path : paths) {
    const hub::Blob& blob = listing.files.at(path);
    if (blob.hash.empty()) remote.fail_as_gated();
    if (size_of(blob_path(blob)) == blob.size || jobs.contains(blob.hash)) continue;
    const int64_t kept = size_of(hub::PartialBlob::path_for(blob_path(blob)));
    jobs[blob.hash] = {path, std::clamp<int64_t>(kept, 0, blob.size)};
    done += jobs[blob.hash].done;
    total += blob.size;
  }
  if (jobs.empty()) return;
  check_space(total - done);

  const fs::path locks = settings.cache / ".locks" / root.filename();
  observer.progress("download", done, total);
  for (const auto& [hash, job] : jobs) {
    observer.throw_if_cancelled();
    const hub::Blob& blob = listing.files.at(job.path);
    const hub::Stream lock =
        hub::lock_blob(locks / (hash + ".lock"), id.repository + "/" + job.path, observer);
    done -= job.done;
    // Another process may have finished it while we waited.
    if (size_of(blob_path(blob)) != blob.size) {
      hub::PartialBlob partial(blob_path(blob), blob, observer);
      int64_t reported = partial.size();
      remote.download(listing.commit, job.path, partial, [&] {
        // The last report waits for the checksum.
        if (std::abs(partial.size() - reported) < kReportBytes || partial.size() == blob.size)
          return;
        reported = partial.size();
        observer.progress("download", done + reported, total);
      });
    }
    done += blob.size;
    observer.progress("download", done, total);
  }
}

HubSnapshot::HubSnapshot(const HubId& id, Observer& observer) {
  if (!hub::is_repository(id.repository) || !hub::is_safe_path(id.revision)) {
    fail("{}@{}: is not a hub id. Write org/name[/path][@revision].", id.repository, id.revision);
  }
  state_.reset(new State{id, observer});
  state_->resolve();
  state_->folder = state_->root / "snapshots" / commit();
}

HubSnapshot::~HubSnapshot() = default;

const std::string& HubSnapshot::commit() const { return state_->listing.commit; }

const fs::path& HubSnapshot::folder() const { return state_->folder; }

bool HubSnapshot::has(const std::string& path) const {
  if (state_->offline_cause.empty()) return state_->listing.files.contains(path);
  return hub::is_safe_path(path) && size_of(folder() / path) >= 0;
}

std::vector<std::string> HubSnapshot::list(const std::string& path) const {
  if (!state_->offline_cause.empty()) return names_in(folder() / path);
  std::vector<std::string> names;
  for (const auto& [file, blob] : state_->listing.files) {
    if (fs::path(file).parent_path() == (path == "." ? "" : path))
      names.push_back(fs::path(file).filename());
  }
  return names;
}

void HubSnapshot::fetch(const std::vector<std::string>& paths) {
  State& state = *state_;
  const HubId& id = state.id;
  const bool online = state.offline_cause.empty();
  std::vector<std::string> missing;
  for (const std::string& path : paths) {
    if (has(path)) {
      if (online && size_of(folder() / path) != state.listing.files.at(path).size) {
        missing.push_back(path);
      }
    } else if (online) {
      fail("{}@{}: has no file {:?}. Check the path and the revision.", id.repository, id.revision,
           path);
    } else {
      fail("{}@{}: {:?} is not in the cache at {}, and {}. {}", id.repository, id.revision, path,
           state.settings.cache.string(), state.offline_cause, state.offline_remedy());
    }
  }
  state.download(missing);
  for (const std::string& path : missing) {
    link_blob(state.blob_path(state.listing.files.at(path)), folder() / path);
  }
  // Last, so that a ref never leads to a snapshot that does not exist.
  if (online && !paths.empty() && state.cached_commit() != commit()) {
    write_file(state.ref_path(), commit());
  }
}

}  // namespace linocut
