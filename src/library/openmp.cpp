#include <cstdlib>

namespace {

// GCC's idle OpenMP threads spin 300,000 times, on cores that another run's threads are waiting
// for. A few microseconds still span the gap between two operations. The runtime reads this once,
// when the CPU back end loads it, and by then other threads may be reading the environment.
[[gnu::constructor]] void bound_spinning() {
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);
}

}  // namespace
