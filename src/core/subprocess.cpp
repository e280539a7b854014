#include "core/subprocess.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "core/fail.h"

namespace linocut {
namespace {

[[noreturn]] void answer_and_exit(const std::function<Json()>& work, int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Json answer;
  try {
    answer["result"] = work();
  } catch (const std::exception& error) {
    answer["error"] = error.what();
  }
  const std::vector<uint8_t> bytes = Json::to_cbor(answer);
  std::FILE* stream = fdopen(pipe, "wb");
  const bool sent = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size();
  _exit(sent && std::fclose(stream) == 0 ? 0 : 1);
}

std::vector<uint8_t> read_until_closed(int pipe, const Observer& observer) {
  std::vector<uint8_t> bytes;
  uint8_t buffer[1 << 16];
  while (!observer.cancelled()) {
    pollfd waiting{pipe, POLLIN, 0};
    if (poll(&waiting, 1, 100) <= 0) continue;
    const ssize_t count = read(pipe, buffer, sizeof buffer);
    if (count == 0) break;
    if (count > 0) bytes.insert(bytes.end(), buffer, buffer + count);
  }
  return bytes;
}

}  // namespace

Json in_own_process(const std::function<Json()>& work, const Observer& observer) {
  int ends[2];
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) fail("cannot start a process: {}. Close other programs.", std::strerror(errno));
  if (child == 0) answer_and_exit(work, ends[1]);
  close(ends[1]);
  const std::vector<uint8_t> bytes = read_until_closed(ends[0], observer);
  close(ends[0]);
  if (observer.cancelled()) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  observer.throw_if_cancelled();
  if (status != 0) {
    fail(
        "a measuring process was stopped ({}). It may have run out of memory: choose a smaller "
        "size.",
        WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it could not answer");
  }
  Json answer = Json::from_cbor(bytes);
  if (answer.contains("error")) throw Error(answer["error"].get<std::string>());
  return std::move(answer["result"]);
}

}  // namespace linocut
