#pragma once

#include <atomic>

#include "server/connections.h"
#include "server/listener.h"
#include "service/service.h"

struct MHD_Daemon;

namespace linocut::server {

// Speaks HTTP for a service, with a thread for each connection.
class Server {
 public:
  Server(Listener& listener, service::Service& service);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // First lets every accepted request have its answer.
  ~Server();

  struct Shared {
    service::Service& service;
    Connections connections;
    std::atomic<int> unanswered = 0;
  };

 private:
  Shared shared_;
  MHD_Daemon* daemon_;
};

}  // namespace linocut::server
