#pragma once

#include <functional>
#include <map>
#include <string>

#include "hub/blob.h"
#include "hub/http.h"
#include "hub/hub.h"

namespace linocut::hub {

// The network or the server failed, which says nothing about the repository.
class Unreachable : public Error {
 public:
  Unreachable(const std::string& message, std::string cause)
      : Error(message), cause_(std::move(cause)) {}
  const std::string& cause() const { return cause_; }

 private:
  std::string cause_;
};

// A commit and its files, by path. The commit and the paths are safe to use as file names.
struct Listing {
  std::string commit;
  std::map<std::string, Blob> files;  // the hash is empty where a gated repository hides it
};

// One revision of a repository, through the hub's HTTP interface.
class Remote {
 public:
  static constexpr int kAttempts = 6;

  Remote(const Settings& settings, HubId id, Observer& observer);

  Listing list(int attempts);
  // Completes and commits the blob, and calls `on_growth` as it grows.
  void download(const std::string& commit, const std::string& path, PartialBlob& blob,
                const std::function<void()>& on_growth);
  [[noreturn]] void fail_as_gated() const;

 private:
  Response get_text(const std::string& url, int attempts, std::string& text);
  void receive(const std::string& url, const std::string& subject, PartialBlob& blob,
               const std::function<void()>& on_growth);
  // Throws unless the response is a complete success.
  void check(const Response& response, const std::string& subject) const;
  void back_off(const Response& response, int failures) const;

  const Settings& settings_;
  HubId id_;
  Observer& observer_;
  Http http_;
};

}  // namespace linocut::hub
