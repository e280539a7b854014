#include "hub/remote.h"

#include <algorithm>
#include <optional>
#include <regex>
#include <thread>

#include "core/fail.h"
#include "core/json.h"
#include "hub/names.h"

namespace linocut::hub {
namespace {

// Bounds on what a broken server can make us hold.
constexpr size_t kMaxTextBytes = 32 << 20;
constexpr int kMaxPages = 1000;
constexpr int64_t kMaxFileBytes = int64_t{1} << 42;

bool is_transient(const Response& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

std::string cause_of(const Response& response) {
  return response.failure.empty() ? fmt::format("HTTP status {}", response.status)
                                  : response.failure;
}

// In seconds. Of Retry-After's two forms, huggingface_hub too heeds only this one.
std::optional<int> requested_wait(const Response& response) {
  const std::string limit = response.header("ratelimit");
  const std::string after = response.header("retry-after");
  const std::regex spent(R"("\w{1,64}" ?; ?r ?= ?0 ?; ?t ?= ?(\d{1,7}))");
  std::smatch match;
  if ((response.status == 429 && std::regex_search(limit, match, spent)) ||
      std::regex_match(after, match, std::regex(R"((\d{1,7}))")))
    return std::stoi(match[1]);
  return {};
}

[[noreturn]] void fail_as_malformed(const std::string& subject, std::string_view what) {
  fail("{}: the hub sent {}. Check HF_ENDPOINT and any proxy, and try again.", subject, what);
}

void add_file(const Json& entry, const std::string& repository, Listing& listing) {
  const std::string path = entry.at("path");
  const bool large = entry.contains("lfs") && !entry.at("lfs").is_null();
  const Json& content = large ? entry.at("lfs") : entry;
  Blob blob{content.at("oid"), content.at("size")};
  const bool hidden = blob.hash.starts_with('*');
  if (hidden) blob.hash.clear();
  if (!is_safe_path(path) || !(hidden || (large ? is_sha256(blob.hash) : is_sha1(blob.hash))) ||
      blob.size < 0 || blob.size > kMaxFileBytes) {
    fail_as_malformed(repository, fmt::format("an invalid name, hash or size for {:?}", path));
  }
  listing.files[path] = blob;
}

// Of `Link: <url?query>; rel="next"`, only the query is used, so the token stays on our host.
std::string next_query(const Response& response) {
  const std::string link = response.header("link");
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t start = link.find('?', link.rfind('<', relation));
  return start < relation ? link.substr(start, link.find('>', start) - start) : "";
}

}  // namespace

Remote::Remote(const Settings& settings, HubId id, Observer& observer)
    : settings_(settings), id_(std::move(id)), observer_(observer), http_(settings, observer) {}

Listing Remote::list(int attempts) try {
  const std::string api = fmt::format("{}/api/models/{}", settings_.endpoint, id_.repository);
  std::string text;
  get_text(api + "/revision/" + http_.escape(id_.revision), attempts, text);
  Listing listing{.commit = Json::parse(text).at("sha")};
  if (!is_sha1(listing.commit) || (is_sha1(id_.revision) && listing.commit != id_.revision)) {
    fail_as_malformed(id_.repository, "an invalid commit");
  }
  // Some mirrors give hashes only on this route. It names the commit, as the branch may move.
  std::string query = "?recursive=true";
  for (int page = 0; !query.empty(); ++page) {
    if (page == kMaxPages) fail_as_malformed(id_.repository, "an endless list of files");
    const std::string url = fmt::format("{}/tree/{}{}", api, listing.commit, query);
    query = next_query(get_text(url, attempts, text));
    for (const Json& entry : Json::parse(text)) {
      if (entry.at("type") == "file") add_file(entry, id_.repository, listing);
    }
  }
  return listing;
} catch (const Json::exception&) {
  fail_as_malformed(id_.repository, "an answer that does not describe a repository");
}

Response Remote::get_text(const std::string& url, int attempts, std::string& text) {
  for (int attempt = 1;; ++attempt) {
    text.clear();
    Response response = http_.get(url, 0, [&](int64_t /*position*/, std::string_view bytes) {
      text += bytes;
      if (text.size() > kMaxTextBytes) fail_as_malformed(id_.repository, "an endless answer");
    });
    if (!is_transient(response) || attempt == attempts) {
      check(response, id_.repository);
      return response;
    }
    back_off(response, attempt);
  }
}

void Remote::download(const std::string& commit, const std::string& path, PartialBlob& blob,
                      const std::function<void()>& on_growth) {
  const std::string subject = id_.repository + "/" + path;
  std::string url = fmt::format("{}/{}/resolve/{}", settings_.endpoint, id_.repository, commit);
  for (const fs::path& part : fs::path(path)) url += "/" + http_.escape(part);
  // The second pass starts from nothing, since the part kept from an earlier run may be at fault.
  for (int pass = 0; pass < 2; ++pass) {
    receive(url, subject, blob, on_growth);
    if (blob.commit()) return;
  }
  fail_as_malformed(subject, "content that does not match the file's size and checksum");
}

void Remote::receive(const std::string& url, const std::string& subject, PartialBlob& blob,
                     const std::function<void()>& on_growth) {
  const Sink sink = [&](int64_t position, std::string_view bytes) {
    if (position + std::ssize(bytes) > blob.full_size()) {
      fail_as_malformed(subject, fmt::format("more than the file's {} bytes", blob.full_size()));
    }
    // A server that ignores Range repeats what we have.
    blob.append(bytes.substr(std::min(blob.size() - position, std::ssize(bytes))));
    on_growth();
  };
  for (int failures = 0; blob.size() < blob.full_size();) {
    const int64_t before = blob.size();
    const Response response = http_.get(url, before, sink);
    // A long download may drop any number of times, as long as it advances.
    failures = blob.size() > before ? 0 : failures + 1;
    if (failures == kAttempts || (failures > 0 && !is_transient(response))) {
      return check(response, subject);
    }
    if (failures > 0) back_off(response, failures);
  }
}

void Remote::back_off(const Response& response, int failures) const {
  constexpr int kLongestWait = 8;
  constexpr int kTicksPerSecond = 10;
  const std::optional<int> requested = requested_wait(response);
  // The server has rounded its figure.
  const int seconds = requested ? *requested + 1 : std::min(1 << (failures - 1), kLongestWait);
  observer_.notice(fmt::format("{}: {}. Trying again in {} s ({} of {}).", id_.repository,
                               cause_of(response), seconds, failures, kAttempts - 1));
  for (int tick = 0; tick < seconds * kTicksPerSecond; ++tick) {
    observer_.throw_if_cancelled();
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTicksPerSecond));
  }
}

void Remote::fail_as_gated() const {
  fail("{0}: is gated. Accept its terms at {1}/{0}, and set HF_TOKEN to a token of that account.",
       id_.repository, settings_.endpoint);
}

// The server's own words are never shown: they could repeat the token.
void Remote::check(const Response& response, const std::string& subject) const {
  if (is_transient(response)) {
    const std::string cause =
        fmt::format("{} cannot be reached ({})", settings_.endpoint, cause_of(response));
    throw Unreachable(
        fmt::format("{}: {}. Check the network and HF_ENDPOINT, and try again.", subject, cause),
        cause);
  }
  if (response.succeeded()) return;

  const std::string code = response.header("x-error-code");
  const bool has_token = !settings_.token.empty();
  if (code == "GatedRepo") fail_as_gated();
  if (code == "RevisionNotFound") {
    fail("{}: has no revision {:?}. Name one of its branches, tags or commits after the @.",
         id_.repository, id_.revision);
  }
  if (response.status == 401 && has_token && code != "RepoNotFound") {
    fail("{}: the hub rejected the token in {}. Replace it with a valid one, or remove it.",
         subject, settings_.token_origin);
  }
  // The hub does not tell a stranger whether a repository is missing or private.
  if (response.status == 401 || response.status == 404) {
    fail("{}: not found at {}. Check the name; if it is private, set HF_TOKEN to a token for it.",
         subject, settings_.endpoint);
  }
  fail("{}: {} refused the request ({}). Check HF_ENDPOINT, and that HF_TOKEN grants access.",
       subject, settings_.endpoint, cause_of(response));
}

}  // namespace linocut::hub
