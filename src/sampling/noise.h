#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "core/tensor.h"

namespace linocut {

// One of PyTorch 2.11's generators after manual_seed(seed). Each draw is the next
// torch.randn(count).
class Noise {
 public:
  // The CPU's, which drops the high half of the seed, and needs 16 values or more. In BF16 it gives
  // other values, not just rounded ones.
  Noise(uint64_t seed, DType type) : type_(type), engine_(static_cast<uint32_t>(seed)) {}
  // A card's, whose values depend on how many threads it holds at once: its multiprocessors times
  // the threads of each.
  Noise(uint64_t seed, DType type, int64_t resident_threads)
      : type_(type), seed_(seed), threads_(resident_threads) {}

  std::vector<float> draw(int64_t count) {
    return threads_ ? draw_as_cuda(count) : draw_as_cpu(count);
  }

 private:
  std::vector<float> draw_as_cpu(int64_t count);
  std::vector<float> draw_as_cuda(int64_t count);

  DType type_;
  std::mt19937 engine_;
  uint64_t seed_ = 0;
  std::optional<int64_t> threads_;
  int64_t rows_drawn_ = 0;
};

}  // namespace linocut
