#include "server/connections.h"

#include <sys/socket.h>

#include <algorithm>
#include <condition_variable>

namespace linocut::server {

Connections::Connections(size_t most)
    : most_(most), watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

void Connections::add(int socket, std::chrono::seconds patience) {
  const std::lock_guard lock(mutex_);
  if (open_.size() >= most_) {
    const auto slowest =
        std::ranges::min_element(open_, {}, [](const auto& entry) { return entry.second.since; });
    if (slowest->second.since != Wait().since) shut(slowest->first);
  }
  open_[socket] = {Clock::now(), Clock::now() + patience};
}

void Connections::remove(int socket) {
  const std::lock_guard lock(mutex_);
  open_.erase(socket);
}

void Connections::wait_for_client(int socket, std::chrono::seconds patience) {
  set(socket, {Clock::now(), Clock::now() + patience});
}

void Connections::keep(int socket) { set(socket, {}); }

void Connections::set(int socket, Wait wait) {
  const std::lock_guard lock(mutex_);
  if (const auto found = open_.find(socket); found != open_.end()) found->second = wait;
}

// Its thread then sees the end of the stream, and closes it.
void Connections::shut(int socket) {
  shutdown(socket, SHUT_RDWR);
  open_.erase(socket);
}

void Connections::watch(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, std::chrono::milliseconds(500),
                           [&] { return stop.stop_requested(); })) {
    for (auto next = open_.begin(); next != open_.end();) {
      const auto [socket, wait] = *next++;
      if (wait.deadline < Clock::now()) shut(socket);
    }
  }
}

}  // namespace linocut::server
