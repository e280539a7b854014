#include "ops/backend.h"

#include <algorithm>
#include <optional>

#include "backends/cuda/kernels.h"
#include "backends/cuda/lookahead.h"
#include "backends/cuda/transfers.h"
#include "core/fail.h"

namespace linocut::cuda {
namespace {

// A context takes 0.56 GB on an H100.
constexpr int64_t kRuntimeBytes = 600'000'000;

cudaDeviceProp find_card(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) {
    fail("no CUDA card is usable: {}. Install NVIDIA's driver for CUDA {}, or use --device cpu.",
         cudaGetErrorString(status), CUDART_VERSION / 1000);
  }
  if (index >= count) fail("there is no cuda:{}. The last card is cuda:{}.", index, count - 1);
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "query the card");
  if (card.major < 8) {
    fail(
        "{} has compute capability {}.{}, and the CUDA back end needs 8.0 (Ampere) or later. "
        "Choose another card, or use --device cpu.",
        card.name, card.major, card.minor);
  }
  return card;
}

DeviceInfo select_card(int index, const cudaDeviceProp& card) {
  check(cudaSetDevice(index), "start on the card");
  return {fmt::format("cuda:{}", index),
          fmt::format("{}{}", card.name, kPortable ? " (portable kernels)" : ""),
          int64_t{card.multiProcessorCount} * card.maxThreadsPerMultiProcessor, kRuntimeBytes};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int index, const cudaDeviceProp& card)
      : index_(index), info_(select_card(index, card)), transfers_(stream_.get()) {
    workspace_ = allocate(Device::kWorkspaceBytes);
    device_ = {stream_.get(), card.multiProcessorCount, workspace_.get()};
  }

  DeviceInfo info() const override { return info_; }

  int64_t free_bytes() const override {
    make_current();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure the card's memory");
    peak_bytes_ = std::max<int64_t>(peak_bytes_, total - free);
    return free;
  }

  // Use of the whole card, sampled after each allocation and now, so it includes the CUDA context.
  int64_t peak_bytes() const override {
    free_bytes();
    return peak_bytes_;
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    make_current();
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "allocate memory on the card");
    std::shared_ptr<std::byte> owner(static_cast<std::byte*>(memory), cudaFree);
    free_bytes();
    return owner;
  }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    make_current();
    return pin_large_block(bytes);
  }

  void copy_ahead(std::byte* to, const std::byte* from, int64_t bytes) override {
    make_current();
    if (!lookahead_) lookahead_.emplace(stream_.get());
    lookahead_->copy(to, from, bytes);
  }

  void upload(const Tensor& to, const HostAccess& fill) override {
    make_current();
    transfers_.upload(to, fill);
  }

  void download(const Tensor& from, const HostAccess& read) override {
    make_current();
    transfers_.download(from, read);
  }

  void run(const Op& op) override {
    make_current();
    std::visit([&](const auto& chosen) { cuda::run(device_, chosen); }, op);
  }

  void synchronize() override { check(cudaStreamSynchronize(stream_.get()), "finish its work"); }

  void stamp() override {
    stamps_.push_back(make_event(cudaEventDefault));
    check(cudaEventRecord(stamps_.back().get(), stream_.get()), "record an event");
  }

  std::vector<double> take_stamps() override {
    synchronize();
    std::vector<double> seconds;
    for (const Event& event : stamps_) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, stamps_[0].get(), event.get()), "time an event");
      seconds.push_back(milliseconds / 1e3);
    }
    stamps_.clear();
    return seconds;
  }

 private:
  // CUDA's current card is a property of the calling thread.
  void make_current() const { check(cudaSetDevice(index_), "select the card"); }

  int index_;
  DeviceInfo info_;
  Stream stream_ = make_stream();
  Transfers transfers_;
  std::optional<Lookahead> lookahead_;
  mutable int64_t peak_bytes_ = 0;
  std::shared_ptr<std::byte> workspace_;
  Device device_;
  std::vector<Event> stamps_;
};

}  // namespace
}  // namespace linocut::cuda

linocut::Backend* linocut_create_backend(int device_index) {
  using namespace linocut::cuda;
  const cudaDeviceProp card = find_card(device_index);
  if (!kPortable && card.major != 9) return nullptr;
  return new CudaBackend(device_index, card);
}
