#include "terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>

namespace linocut::cli {
namespace {

constexpr int kBarWidth = 30;
constexpr const char* kClearLine = "\r\033[K";

std::atomic<int> received_signal = 0;

// A log that is full, or that nobody reads any more, is no reason to lose the work.
void show(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

Terminal::Terminal() : interactive_(isatty(STDERR_FILENO) != 0) {
  struct sigaction action{};
  action.sa_handler = [](int signal) { received_signal = signal; };
  action.sa_flags = SA_RESETHAND;  // so a second Ctrl-C stops at once
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Past a file size limit or into a closed pipe, a write should fail, not kill the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

int Terminal::stop_signal() { return received_signal; }

void Terminal::progress(std::string_view stage, int64_t done, int64_t total) {
  const bool fresh = stage != stage_ || done == 0;
  if (fresh) {
    stage_ = stage;
    stage_watch_.lap();
  }
  // A log gets a line now and then, where a terminal gets a moving bar.
  const bool due =
      interactive_ ? fresh || since_drawn_.seconds() > 0.05 : since_drawn_.seconds() > 5;
  if (!due && !(interactive_ && done == total)) return;
  since_drawn_.lap();
  if (interactive_ && done == total) return show(kClearLine);

  const double share = total > 0 ? static_cast<double>(done) / total : 0;
  std::string line =
      fmt::format("{:<12} [{:<{}}] {:3.0f}%", stage,
                  std::string(std::min(share, 1.0) * kBarWidth, '='), kBarWidth, 100 * share);
  if (done > 0 && stage_watch_.seconds() > 1) {
    line += fmt::format(", {:.0f} s left", stage_watch_.seconds() * (1 / share - 1));
  }
  show(interactive_ ? kClearLine + line : line + "\n");
}

void Terminal::notice(std::string_view message) {
  if (message == last_notice_) return;  // as for each image of a series
  last_notice_ = message;
  print(fmt::format("note: {}", message));
}

// No step but the last waits for the disk.
void Terminal::preview(const Image& image, int step, int steps) {
  if (previewing_.valid()) {
    if (step < steps && previewing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return;
    previewing_.get();
  }
  previewing_ = std::async(std::launch::async, write_png, image, preview_file_);
}

void Terminal::print(std::string_view line) {
  show(fmt::format("{}{}\n", interactive_ ? kClearLine : "", line));
}

}  // namespace linocut::cli
