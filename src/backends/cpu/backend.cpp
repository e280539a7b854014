#include "ops/backend.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "backends/cpu/kernels.h"
#include "core/host_memory.h"

namespace linocut::cpu {
namespace {

// The program, its libraries and a tokenizer.
constexpr int64_t kRuntimeBytes = 96 << 20;

class CpuBackend final : public Backend {
 public:
  DeviceInfo info() const override {
    return {.id = "cpu", .name = "CPU", .runtime_bytes = kRuntimeBytes, .is_host = true};
  }

  int64_t free_bytes() const override { return free_host_bytes(); }
  int64_t peak_bytes() const override { return peak_host_bytes(); }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override { return map_memory(bytes); }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override { return allocate(bytes); }
  void copy_ahead(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::copy_n(from, bytes, to);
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
