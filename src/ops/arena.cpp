#include "ops/arena.h"

#include <algorithm>
#include <stdexcept>

namespace linocut {

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  release();
  static_cast<Tensor&>(*this) = other;
  arena_ = std::exchange(other.arena_, nullptr);
  offset_ = other.offset_;
  return *this;
}

void Buffer::release() {
  if (arena_ != nullptr) std::exchange(arena_, nullptr)->taken_.erase(offset_);
}

Buffer Arena::make(DType type, int64_t rows, int64_t cols) {
  const Tensor shape = Tensor::shaped(type, rows, cols);
  const int64_t bytes = std::max<int64_t>(shape.storage_bytes(), Tensor::kAlignment);
  int64_t offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (begin - offset >= bytes) break;
    offset = end;
  }
  peak_ = std::max(peak_, offset + bytes);
  if (memory_ != nullptr && peak_ > capacity_) throw std::logic_error("the arena outgrew its plan");
  taken_.emplace(offset, offset + bytes);

  Buffer buffer;
  static_cast<Tensor&>(buffer) = memory_ != nullptr ? shape.placed_at(memory_ + offset) : shape;
  buffer.arena_ = this;
  buffer.offset_ = offset;
  return buffer;
}

}  // namespace linocut
