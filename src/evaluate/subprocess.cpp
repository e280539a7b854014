#include "evaluate/subprocess.h"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "core/fail.h"

namespace linocut {
namespace {

// The two talk over a socket in the place of the child's standard input, in CBOR after its length.
void send_message(int socket, const Json& message) {
  const std::vector<uint8_t> bytes = Json::to_cbor(message);
  const size_t size = bytes.size();
  send(socket, &size, sizeof size, MSG_NOSIGNAL);
  for (ssize_t sent = 0, at = 0; at < std::ssize(bytes) && (sent >= 0 || errno == EINTR);
       at += std::max(sent, 0L))
    sent = send(socket, &bytes[at], size - at, MSG_NOSIGNAL);
}

// Null once the other side has gone, or the observer cancels.
Json receive_message(int socket, const Observer& observer) {
  const auto fill = [&](std::span<std::byte> to) {
    while (!to.empty() && !observer.cancelled()) {
      pollfd waiting{socket, POLLIN, 0};
      if (poll(&waiting, 1, 100) <= 0) continue;
      const ssize_t count = read(socket, to.data(), to.size());
      if (count <= 0) break;
      to = to.subspan(count);
    }
    return to.empty();
  };
  size_t size = 0;
  if (!fill(std::as_writable_bytes(std::span(&size, 1)))) return {};
  std::vector<uint8_t> bytes(size);
  return fill(std::as_writable_bytes(std::span(bytes))) ? Json::from_cbor(bytes) : Json();
}

struct Relay final : Observer {
  void progress(std::string_view stage, int64_t done, int64_t total) override {
    send_message(STDIN_FILENO, Json::array({"progress", stage, done, total}));
  }
  void notice(std::string_view message) override {
    send_message(STDIN_FILENO, Json::array({"notice", message}));
  }
};

struct Child {
  pid_t id = 0;
  int socket = -1;

  ~Child() {
    close(socket);
    if (id > 0 && kill(id, SIGKILL) == 0) waitpid(id, nullptr, 0);
  }
};

}  // namespace

Json in_own_process(const Json& task, Observer& observer) {
  std::string program = installed(LINOCUT_MODULE_DIR) / "linocut_probe";
  char* arguments[] = {program.data(), nullptr};
  int ends[2] = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
  Child child{.socket = ends[0]};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  if (error == 0)
    error = posix_spawn(&child.id, arguments[0], &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0)
    fail("{}: cannot be started: {}. Install linocut again.", program, std::strerror(error));

  send_message(child.socket, task);
  for (Json message; !(message = receive_message(child.socket, observer)).is_null();) {
    if (message[0] == "result") return std::move(message[1]);
    const std::string text = message[1];
    if (message[0] == "error") throw Error(text);
    message[0] == "notice" ? observer.notice(text)
                           : observer.progress(text, message[2], message[3]);
  }
  observer.throw_if_cancelled();
  fail("a measuring process was stopped. It may have run out of memory: choose a smaller size.");
}

int answer_parent(Json (*work)(const Json&, Observer&)) try {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);  // which the parent answers
  Relay relay;
  send_message(STDIN_FILENO,
               Json::array({"result", work(receive_message(STDIN_FILENO, relay), relay)}));
  return 0;
} catch (const std::exception& error) {
  send_message(STDIN_FILENO, Json::array({"error", error.what()}));
  return 1;
}

}  // namespace linocut
