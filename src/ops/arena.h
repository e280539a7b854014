#pragma once

#include <map>
#include <utility>

#include "core/tensor.h"

namespace linocut {

class Arena;

// A tensor that returns its memory to the arena when it goes out of scope.
class Buffer : public Tensor {
 public:
  Buffer() = default;
  // Owns nothing.
  explicit Buffer(const Tensor& view) : Tensor(view) {}
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer() { release(); }

  void release();

 private:
  friend class Arena;
  Arena* arena_ = nullptr;
  int64_t offset_ = 0;
};

// Places activations in one block of memory, each in the first gap that fits. The same requests get
// the same places, so a rehearsal without memory tells how large the block must be.
class Arena {
 public:
  Arena() = default;
  Arena(std::byte* memory, int64_t bytes) : memory_(memory), capacity_(bytes) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  Buffer make(DType type, int64_t rows, int64_t cols);
  int64_t peak_bytes() const { return peak_; }

 private:
  friend class Buffer;
  std::byte* memory_ = nullptr;
  int64_t capacity_ = 0;
  int64_t peak_ = 0;
  std::map<int64_t, int64_t> taken_;  // from begin to end
};

}  // namespace linocut
