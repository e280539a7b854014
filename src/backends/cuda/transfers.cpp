#include "backends/cuda/transfers.h"

#include <algorithm>

#include "core/host_memory.h"

namespace linocut::cuda {
namespace {

constexpr int64_t kLeastBytes = 4 << 20;
constexpr size_t kMostInFlight = 8;

// Streamed weights may have taken all that the system will pin. Other memory is only slower.
std::shared_ptr<std::byte> staging_memory(int64_t bytes) {
  void* memory = nullptr;
  if (cudaMallocHost(&memory, bytes) == cudaSuccess)
    return {static_cast<std::byte*>(memory), cudaFreeHost};
  cudaGetLastError();  // so that the next call does not report it
  return map_memory(bytes);
}

}  // namespace

Transfers::Staging Transfers::take(int64_t bytes) {
  Staging staging;
  {
    const std::lock_guard lock(mutex_);
    if (ring_.size() >= kMostInFlight ||
        (!ring_.empty() && cudaEventQuery(ring_.front().idle.get()) == cudaSuccess)) {
      staging = std::move(ring_.front());
      ring_.pop_front();
    }
  }
  if (!staging.idle) staging.idle = make_event(cudaEventDisableTiming);
  check(cudaEventSynchronize(staging.idle.get()), "finish a copy");
  if (staging.bytes < bytes) {
    staging.bytes = std::max(bytes, kLeastBytes);
    staging.memory = staging_memory(staging.bytes);
  }
  return staging;
}

void Transfers::put_back(Staging staging) {
  check(cudaEventRecord(staging.idle.get(), stream_), "follow a copy");
  const std::lock_guard lock(mutex_);
  ring_.push_back(std::move(staging));
}

void Transfers::copy(const Tensor& from, const Tensor& to, cudaMemcpyKind kind) {
  const int64_t bytes = (from.rows - 1) * from.row_bytes + packed_bytes(from.type, from.cols);
  check(cudaMemcpyAsync(to.data, from.data, bytes, kind, stream_), "copy a tensor");
  if (from.scales == nullptr) return;
  check(cudaMemcpyAsync(to.scales, from.scales, from.rows * sizeof(float), kind, stream_),
        "copy a tensor's scales");
}

void Transfers::upload(const Tensor& to, const HostAccess& fill) {
  Staging staging = take(to.storage_bytes());
  const Tensor host = to.placed_at(staging.memory.get());
  fill(host);
  copy(host, to, cudaMemcpyHostToDevice);
  put_back(std::move(staging));
}

void Transfers::download(const Tensor& from, const HostAccess& read) {
  Staging staging = take(from.storage_bytes());
  const Tensor host = from.placed_at(staging.memory.get());
  copy(from, host, cudaMemcpyDeviceToHost);
  check(cudaStreamSynchronize(stream_), "finish its work");
  read(host);
  put_back(std::move(staging));
}

}  // namespace linocut::cuda
