#pragma once

#include <deque>
#include <mutex>

#include "backends/cuda/handles.h"
#include "ops/backend.h"

namespace linocut::cuda {

// Moves tensors through a small ring of pinned buffers, in stream order. Safe for many threads.
class Transfers {
 public:
  explicit Transfers(cudaStream_t stream) : stream_(stream) {}

  void upload(const Tensor& to, const HostAccess& fill);
  void download(const Tensor& from, const HostAccess& read);

 private:
  struct Staging {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
    Event idle;
  };

  Staging take(int64_t bytes);
  void copy(const Tensor& from, const Tensor& to, cudaMemcpyKind kind);
  void put_back(Staging staging);

  cudaStream_t stream_;
  std::mutex mutex_;
  std::deque<Staging> ring_;  // the oldest copy first
};

}  // namespace linocut::cuda
