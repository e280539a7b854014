#pragma once

#include <array>

#include "backends/cuda/handles.h"
#include "ops/backend.h"

namespace linocut::cuda {

// Ten times as fast as cudaMallocHost(), which touches its pages on one thread.
std::shared_ptr<std::byte> pin_large_block(int64_t bytes);

// Backend::copy_ahead, on a stream of its own. The host runs far ahead of the card, so each copy is
// already waiting when its slot comes free.
class Lookahead {
 public:
  explicit Lookahead(cudaStream_t work);

  void copy(std::byte* to, const std::byte* from, int64_t bytes);

 private:
  cudaStream_t work_;
  Stream copies_ = make_stream();
  std::array<Event, Backend::kSlots> reached_;  // by the work, at each of the latest calls
  Event copied_ = make_event(cudaEventDisableTiming);
  size_t turn_ = 0;
};

}  // namespace linocut::cuda
