#include "listener.h"

#include <fmt/format.h>
#include <pthread.h>

#include <utility>

#include "pipeline/pictures.h"

namespace linocut::python {
namespace {

std::atomic<int> running_calls = 0;
std::atomic<std::thread::id> exiting_thread;
// A forked child has none of its parent's threads to wait for.
const int forgets_on_fork = pthread_atfork(nullptr, nullptr, [] { running_calls = 0; });

void leave_if_ended() {
  if (!calls_have_ended()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

}  // namespace

bool calls_have_ended() {
  return exiting_thread != std::thread::id() && exiting_thread != std::this_thread::get_id();
}

void end_calls() {
  exiting_thread = std::this_thread::get_id();
  const nb::gil_scoped_release released;
  while (running_calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void without_gil(const std::function<void()>& work) {
  leave_if_ended();
  ++running_calls;
  try {
    const nb::gil_scoped_release released;
    work();
  } catch (...) {
    --running_calls;
    leave_if_ended();
    throw;
  }
  --running_calls;
}

nb::object to_str(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

void Listener::call(nb::handle target, const std::function<void()>& work) {
  target_ = target;
  wants_previews_ = !nb::getattr(target, "preview", nb::none()).is_none();
  caller_ = std::this_thread::get_id();
  try {
    without_gil(work);
  } catch (...) {
    if (!raised_) raised_ = std::current_exception();
  }
  caller_ = std::thread::id();
  cancelled_ = false;
  if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
}

// Nothing may be thrown from here, since libcurl is among the callers.
void Listener::in_python(const std::function<void()>& action) const {
  if (cancelled_) return;
  const nb::gil_scoped_acquire acquired;
  try {
    action();
  } catch (...) {
    raised_ = std::current_exception();
    cancelled_ = true;
  }
}

void Listener::progress(std::string_view stage, int64_t done, int64_t total) {
  if (is_caller()) in_python([&] { target_.attr("progress")(to_str(stage), done, total); });
}

void Listener::notice(std::string_view message) {
  if (!is_caller()) return fmt::print(stderr, "note: {}\n", message);
  in_python([&] { target_.attr("notice")(to_str(message)); });
}

void Listener::preview(const Image& image, int step, int steps) {
  in_python([&] { target_.attr("preview")(Picture{{image}}, step, steps); });
}

bool Listener::cancelled() const {
  // Taking the GIL from a busy thread costs 5 ms, so it is not done for each operation.
  constexpr double kSecondsBetweenLooks = 0.1;
  if (is_caller() && calls_have_ended()) cancelled_ = true;
  if (is_caller() && since_signals_.seconds() > kSecondsBetweenLooks) {
    in_python([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
    since_signals_.lap();
  }
  return cancelled_;
}

}  // namespace linocut::python
