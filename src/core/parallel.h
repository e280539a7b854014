#pragma once

#include <cstdint>
#include <functional>

namespace linocut {

// Threads worth starting for work that is bound by memory or disk.
int worker_count();

// Runs task(index, worker) for every index, on `workers` threads, of which the caller is worker 0.
// The first exception stops the rest and is rethrown.
void parallel_for(int64_t count, int workers, const std::function<void(int64_t, int)>& task);

}  // namespace linocut
