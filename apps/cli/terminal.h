#pragma once

#include <future>
#include <string>

#include "core/stopwatch.h"
#include "linocut/image.h"
#include "linocut/observer.h"

namespace linocut::cli {

// Shows progress and notices on standard error, and turns Ctrl-C into a clean stop.
class Terminal final : public Observer {
 public:
  Terminal();

  void progress(std::string_view stage, int64_t done, int64_t total) override;
  void notice(std::string_view message) override;
  bool cancelled() const override { return stop_signal() != 0; }

  bool wants_previews() const override { return !preview_file_.empty(); }
  void preview(const Image& image, int step, int steps) override;
  void preview_into(const std::string& file) { preview_file_ = file; }

  // Prints a line in place of the progress bar.
  void print(std::string_view line);
  static int stop_signal();

 private:
  bool interactive_;
  std::string stage_;
  std::string last_notice_;
  Stopwatch stage_watch_;
  Stopwatch since_drawn_;
  std::string preview_file_;
  std::future<void> previewing_;
};

}  // namespace linocut::cli
