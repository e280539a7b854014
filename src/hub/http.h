#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "hub/settings.h"
#include "linocut/observer.h"

namespace linocut::hub {

// The last response in a chain of redirects.
struct Response {
  long status = 0;
  std::string failure;                         // why the transfer broke off, or empty
  std::map<std::string, std::string> headers;  // by lower-case name

  bool succeeded() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;
};

// Receives the body of a successful response, each piece with its position in the whole resource.
using Sink = std::function<void(int64_t position, std::string_view bytes)>;

// GET requests that share connections.
class Http {
 public:
  Http(const Settings& settings, const Observer& observer);

  // Sends the token to the URL's host, and to no other. Asks for the bytes from `offset` on, but
  // a server may send them all. What the sink throws ends the transfer and reaches the caller.
  Response get(const std::string& url, int64_t offset, const Sink& sink);
  // Percent-encodes all but letters, digits and "-._~".
  std::string escape(const std::string& text) const;

 private:
  const Settings& settings_;
  const Observer& observer_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace linocut::hub
