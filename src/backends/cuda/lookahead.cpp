#include "backends/cuda/lookahead.h"

#include <sys/mman.h>

#include "core/host_memory.h"
#include "core/parallel.h"

namespace linocut::cuda {

std::shared_ptr<std::byte> pin_large_block(int64_t bytes) {
  constexpr int64_t kPageBytes = 4096;
  constexpr int64_t kPartBytes = 8 << 20;
  const std::shared_ptr<std::byte> block = map_memory(bytes);
  madvise(block.get(), bytes, MADV_DONTFORK);  // or a fork would copy it all at once
  parallel_for(ceil_div(bytes, kPartBytes), worker_count(), [&](int64_t part, int) {
    const int64_t end = std::min(bytes, (part + 1) * kPartBytes);
    for (int64_t at = part * kPartBytes; at < end; at += kPageBytes) block.get()[at] = {};
  });
  check(cudaHostRegister(block.get(), bytes, cudaHostRegisterDefault), "pin host memory");
  return {block.get(), [block](std::byte* pinned) { cudaHostUnregister(pinned); }};
}

Lookahead::Lookahead(cudaStream_t work) : work_(work) {
  for (Event& event : reached_) event = make_event(cudaEventDisableTiming);
}

// A wait is for the event's latest record at the time of the call, and for nothing if it has none.
void Lookahead::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  check(cudaEventRecord(reached_[turn_].get(), work_), "follow its work");
  turn_ = (turn_ + 1) % reached_.size();
  check(cudaStreamWaitEvent(copies_.get(), reached_[turn_].get()), "wait for a slot");
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, copies_.get()), "copy a layer");
  check(cudaEventRecord(copied_.get(), copies_.get()), "follow a copy");
  check(cudaStreamWaitEvent(work_, copied_.get()), "wait for a layer");
}

}  // namespace linocut::cuda
