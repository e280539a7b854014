#include "backends/cuda/lookahead.h"

namespace linocut::cuda {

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
