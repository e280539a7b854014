#pragma once

#include <chrono>
#include <utility>

namespace linocut {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  // The seconds so far, after which it starts again.
  double lap() { return std::exchange(*this, {}).seconds(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace linocut
