#include "ops/backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <limits>
#include <utility>

#include "backends/cpu/kernels.h"
#include "core/fail.h"

namespace linocut::cpu {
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

class CpuBackend final : public Backend {
 public:
  DeviceInfo info() const override { return {.id = "cpu", .name = "CPU"}; }

  int64_t free_bytes() const override {
    return std::min(bytes_under("/proc/meminfo", "MemAvailable:"),
                    container_limit() - bytes_under("/proc/self/status", "VmRSS:"));
  }

  int64_t peak_bytes() const override { return bytes_under("/proc/self/status", "VmHWM:"); }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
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

  void upload(const Tensor& to, const HostAccess& fill) override { fill(to); }
  void download(const Tensor& from, const HostAccess& read) override { read(from); }

  void run(const Op& op) override {
    std::visit([](const auto& chosen) { cpu::run(chosen); }, op);
  }
  void synchronize() override {}

  void stamp() override {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    stamps_.push_back(std::chrono::duration<double>(now).count());
  }
  std::vector<double> take_stamps() override { return std::exchange(stamps_, {}); }

 private:
  std::vector<double> stamps_;
};

}  // namespace
}  // namespace linocut::cpu

linocut::Backend* linocut_create_backend(int /*device_index*/) {
  return new linocut::cpu::CpuBackend();
}
