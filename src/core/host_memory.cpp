#include "core/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "core/fail.h"

namespace linocut {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// A line such as "MemAvailable: 123 kB".
int64_t bytes_under(const char* path, std::string_view key) {
  std::ifstream file(path);
  int64_t kilobytes = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> kilobytes) return kilobytes * 1024;
  }
  return kUnlimited;
}

int64_t container_limit() {
  int64_t bytes = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> bytes ? bytes : kUnlimited;
}

}  // namespace

int64_t free_host_bytes() {
  return std::min(bytes_under("/proc/meminfo", "MemAvailable:"),
                  container_limit() - bytes_under("/proc/self/status", "VmRSS:"));
}

int64_t peak_host_bytes() { return bytes_under("/proc/self/status", "VmHWM:"); }

std::shared_ptr<std::byte> map_memory(int64_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    fail(
        "too little memory: the system refused {:.2f} GB. Raise the process's memory limit, "
        "choose a smaller size, or use a quantized model.",
        bytes / 1e9);
  }
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [bytes](std::byte* block) { munmap(block, bytes); }};
}

}  // namespace linocut
