#include "server/listener.h"

#include <netdb.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <utility>

#include "core/fail.h"

namespace linocut::server {

std::string numeric_host(const sockaddr* address) {
  char host[NI_MAXHOST] = "";
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  return host;
}

Listener::Listener(const std::string& host, int port) : port_(port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found))
    fail("cannot listen on {:?}: {}. Give --host an address of this machine.", host,
         gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  address_ = numeric_host(found->ai_addr);
  socket_ = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const int yes = 1;
  setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (socket_ < 0 || bind(socket_, found->ai_addr, found->ai_addrlen) != 0) fail_to_listen();
  getsockname(socket_, found->ai_addr, &found->ai_addrlen);
  // Both families keep the port in the same place.
  port_ = ntohs(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_port);
}

Listener::~Listener() {
  if (socket_ >= 0) close(socket_);
}

std::string Listener::url() const {
  return address_.find(':') == std::string::npos ? fmt::format("http://{}:{}", address_, port_)
                                                 : fmt::format("http://[{}]:{}", address_, port_);
}

int Listener::listen() {
  if (::listen(socket_, SOMAXCONN) != 0) fail_to_listen();
  return std::exchange(socket_, -1);
}

void Listener::fail_to_listen() const {
  const char* why = std::strerror(errno);
  fail("cannot listen at {}: {}. Choose another --host or --port.", url(), why);
}

}  // namespace linocut::server
