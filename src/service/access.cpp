#include "service/access.h"

#include <arpa/inet.h>
#include <strings.h>

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "hash/digest.h"

namespace linocut::service {
namespace {

// Without its port or brackets.
std::string host_in(const std::string& header) {
  return header.starts_with('[') ? header.substr(1, header.find(']') - 1)
                                 : header.substr(0, header.find(':'));
}

// Hashes are compared, so that the time taken tells nothing of the key.
std::string hash_of(std::string_view text) {
  return Digest().add(text.data(), text.size()).finish();
}

// Proxies and tunnels agree on no one header. One that adds none cannot be told from a caller.
bool tells_of_a_proxy(std::string_view header) {
  constexpr std::string_view kParts[] = {"forward",   "proxy",         "original", "remote",
                                         "client-ip", "connecting-ip", "real-ip",  "cdn-loop",
                                         "envoy",     "tailscale",     "ngrok"};
  return header == "via" ||
         std::ranges::any_of(kParts, [&](std::string_view part) { return header.contains(part); });
}

}  // namespace

bool is_loopback(const std::string& host) {
  constexpr uint8_t kLoopbackNet = 127;
  in6_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return address.s6_addr[0] == kLoopbackNet;
  if (inet_pton(AF_INET6, host.c_str(), &address) != 1) return lowered(host) == "localhost";
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == kLoopbackNet);
}

// Browsers send Sec-Fetch-Site only over HTTPS and to loopback. Elsewhere Origin has to tell.
void require_same_site(const HttpRequest& request) {
  const std::string site = request.header("sec-fetch-site");
  const std::string origin = request.header("origin");
  const bool same = site.empty()
                        ? origin.empty() || origin.ends_with("://" + request.header("host"))
                        : site == "same-origin" || site == "none";
  if (same) return;
  throw Refusal(403, "cross_site",
                "A page of another site may not call this server. Call it from a program, or from "
                "its own page.");
}

void require_key(const HttpRequest& request, const std::string& key) {
  if (key.empty()) {
    const bool forwarded = std::ranges::any_of(std::views::keys(request.headers), tells_of_a_proxy);
    // Another site can point its own name at loopback, but its pages still send that name.
    if (!forwarded && is_loopback(request.peer) && is_loopback(host_in(request.header("host"))))
      return;
    throw Refusal(403, "not_local",
                  "This server has no API key, so it answers only as localhost, and no proxy. "
                  "Start it with a key.");
  }
  constexpr std::string_view kScheme = "Bearer ";
  const std::string given = request.header("authorization");
  if (strncasecmp(given.c_str(), kScheme.data(), kScheme.size()) == 0 &&
      hash_of(given.substr(kScheme.size())) == hash_of(key))
    return;
  throw Refusal(401, "invalid_api_key",
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.");
}

}  // namespace linocut::service
