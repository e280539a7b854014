#include "checkpoint/checksums.h"

#include <algorithm>
#include <memory>
#include <mutex>

#include "core/fail.h"
#include "hash/digest.h"

namespace linocut {
namespace {

// The checksums of the parts of a tensor that have been read, in any order.
class Pass {
 public:
  // Gives their sum, and starts again, once they cover the tensor. A part takes the place of any
  // that it overlaps, which a cancelled load may have left.
  std::optional<uint64_t> add(int64_t begin, int64_t end, uint64_t share, int64_t total_bytes) {
    const std::lock_guard lock(mutex_);
    std::erase_if(parts_, [&](const Part& part) { return part.begin < end && begin < part.end; });
    parts_.push_back({begin, end, share});
    uint64_t sum = 0;
    for (const Part& part : parts_) {
      sum += part.share;
      total_bytes -= part.end - part.begin;
    }
    if (total_bytes > 0) return {};
    parts_.clear();
    return sum;
  }

 private:
  struct Part {
    int64_t begin, end;
    uint64_t share;
  };

  std::mutex mutex_;
  std::vector<Part> parts_;
};

}  // namespace

RowChecksum::RowChecksum(const Shape& shape, DType type)
    : total_bytes_(element_count(shape) * size_of(type)),
      row_bytes_(shape.size() > 1 && shape[0] > 0 ? total_bytes_ / shape[0] : total_bytes_) {}

uint64_t RowChecksum::of(int64_t offset, std::span<const std::byte> bytes) const {
  uint64_t sum = 0;
  for (size_t at = 0; at < bytes.size(); at += row_bytes_) {
    sum += xxh3_of(bytes.subspan(at, row_bytes_), (offset + at) / row_bytes_);
  }
  return sum;
}

StoredTensor checked_while_read(StoredTensor tensor, const std::string& name,
                                const std::string& expected) {
  tensor.unchecked_read = tensor.read;
  tensor.read = [read = tensor.read, origin = tensor.origin, name, expected,
                 checksum = RowChecksum(tensor.shape, tensor.type.value_or(DType::kU8)),
                 pass = std::make_shared<Pass>()](int64_t offset, std::span<std::byte> to) {
    // In parts that are still in the cache when they are hashed.
    const size_t step = round_up(256 << 10, checksum.row_bytes());
    uint64_t share = 0;
    for (size_t at = 0; at < to.size(); at += step) {
      const std::span part = to.subspan(at, std::min(step, to.size() - at));
      read(offset + at, part);
      share += checksum.of(offset + at, part);
    }
    const auto sum = pass->add(offset, offset + to.size(), share, checksum.total_bytes());
    if (!sum || to_hex(*sum) == expected) return;
    fail(
        "{}: tensor {:?} does not match its checksum in the receipt. The file is damaged, or "
        "belongs to another checkpoint: download or make it again.",
        origin, name);
  };
  return tensor;
}

}  // namespace linocut
