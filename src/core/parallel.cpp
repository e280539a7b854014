#include "core/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace linocut {

int worker_count() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return std::clamp(CPU_COUNT(&allowed), 1, 16);
}

void parallel_for(int64_t count, int workers, const std::function<void(int64_t, int)>& task) {
  std::atomic<int64_t> next = 0;
  const auto work = [&](int worker) {
    try {
      for (int64_t index = next++; index < count; index = next++) task(index, worker);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int worker = 1; worker < std::min<int64_t>(workers, count); ++worker) {
    helpers.push_back(std::async(std::launch::async, work, worker));
  }
  work(0);
  for (auto& helper : helpers) helper.get();
}

}  // namespace linocut
