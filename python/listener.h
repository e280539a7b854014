#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <functional>
#include <thread>

#include "core/stopwatch.h"
#include "linocut/observer.h"

namespace linocut::python {

namespace nb = nanobind;

// A path in a message need not be UTF-8.
nb::object to_str(std::string_view text);

// Once Python has begun to exit, a thread that asks for the GIL is unwound, which C++ cannot
// survive. So end_calls() first stops all such work, whose threads then get SystemExit.
void without_gil(const std::function<void()>& work);
void end_calls();
bool calls_have_ended();

// Passes progress and notices to Python, and turns what Python raises, Ctrl-C included, into a
// cancellation. Outside a call it holds no Python object, and notices go to standard error.
class Listener final : public Observer {
 public:
  // Runs `work` without the GIL. `target` has the methods progress() and notice(), and perhaps
  // preview().
  void call(nb::handle target, const std::function<void()>& work);

  void progress(std::string_view stage, int64_t done, int64_t total) override;
  void notice(std::string_view message) override;
  bool cancelled() const override;
  bool wants_previews() const override { return is_caller() && wants_previews_; }
  void preview(const Image& image, int step, int steps) override;

 private:
  bool is_caller() const { return std::this_thread::get_id() == caller_; }
  void in_python(const std::function<void()>& action) const;

  nb::handle target_;
  bool wants_previews_ = false;
  std::atomic<std::thread::id> caller_;
  mutable Stopwatch since_signals_;
  mutable std::exception_ptr raised_;
  mutable std::atomic<bool> cancelled_ = false;
};

}  // namespace linocut::python
