#include "checkpoint/checksums.h"

#include <xxhash.h>
#ifdef LINOCUT_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>
#include <memory>
#include <mutex>

#include "core/fail.h"
#include "core/parallel.h"
#include "hub/digest.h"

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
    sum += XXH3_64bits_withSeed(&bytes[at], row_bytes_, (offset + at) / row_bytes_);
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

std::string to_hex(uint64_t value) { return fmt::format("{:016x}", value); }

std::string xxh3_of(std::string_view bytes) {
  return to_hex(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string sha256_of(const fs::path& path, const Observer& observer) {
  Digest hash;
  const File file = File::open(path);
  std::vector<std::byte> buffer(256 << 10);
  for (int64_t offset = 0, size = file.size(); offset < size; offset += buffer.size()) {
    observer.throw_if_cancelled();
    const auto part = std::span(buffer).first(std::min<int64_t>(buffer.size(), size - offset));
    file.read(offset, part);
    hash.add(part.data(), part.size());
  }
  return hash.finish();
}

void check_sha256(const std::multimap<fs::path, std::string>& expected, const Observer& observer) {
  parallel_for(expected.size(), std::clamp<int>(expected.size(), 1, worker_count()),
               [&](int64_t index, int) {
                 const auto& [path, hash] = *std::next(expected.begin(), index);
                 const std::string found = sha256_of(path, observer);
                 if (found == hash) return;
                 fail(
                     "{}: its SHA-256 is {}, and should be {}. It is damaged, or another file: "
                     "download it again.",
                     path.string(), found, hash);
               });
}

}  // namespace linocut
