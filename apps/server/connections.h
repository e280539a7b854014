#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <thread>

namespace linocut::server {

// Keeps slow clients from holding the server: shuts a socket whose client is late, and makes room
// for a new one by shutting the one that has been waited for longest. Safe for many threads.
class Connections {
 public:
  explicit Connections(size_t most);

  void add(int socket, std::chrono::seconds patience);
  // Before the socket is closed.
  void remove(int socket);
  void wait_for_client(int socket, std::chrono::seconds patience);
  // It stays open until its client is waited for again.
  void keep(int socket);

 private:
  using Clock = std::chrono::steady_clock;
  struct Wait {
    Clock::time_point since = Clock::time_point::max();
    Clock::time_point deadline = Clock::time_point::max();
  };

  void set(int socket, Wait wait);
  void shut(int socket);
  void watch(const std::stop_token& stop);

  size_t most_;
  std::mutex mutex_;
  std::map<int, Wait> open_;
  std::jthread watcher_;
};

}  // namespace linocut::server
