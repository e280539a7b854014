#pragma once

#include <sys/socket.h>

#include <string>

namespace linocut::server {

std::string numeric_host(const sockaddr* address);

// A bound socket. It is made before the model loads, so that a port in use is reported at once.
class Listener {
 public:
  // Port 0 takes any that is free.
  Listener(const std::string& host, int port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  const std::string& address() const { return address_; }
  std::string url() const;
  // Starts to accept connections, and hands the socket over.
  int listen();

 private:
  [[noreturn]] void fail_to_listen() const;

  int socket_ = -1;
  std::string address_;
  int port_;
};

}  // namespace linocut::server
