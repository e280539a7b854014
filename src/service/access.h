#pragma once

#include "service/http.h"

// Who may use the service. Both checks throw a Refusal.
namespace linocut::service {

// A numeric address, or a host's name.
bool is_loopback(const std::string& host);

// Refuses what a page of another site makes a browser send.
void require_same_site(const HttpRequest& request);
// With no key, the connection must be from this machine, and show no sign of a proxy.
void require_key(const HttpRequest& request, const std::string& key);

}  // namespace linocut::service
