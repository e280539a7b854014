#pragma once

#include "checkpoint/stored.h"
#include "core/file.h"
#include "linocut/observer.h"

namespace linocut {

// A tensor's checksum is the sum of its rows' XXH3 hashes, each seeded with the row's number, so
// threads may add up its pieces in any order. A tensor of fewer than two dimensions is one row.
class RowChecksum {
 public:
  RowChecksum(const Shape& shape, DType type);

  int64_t total_bytes() const { return total_bytes_; }
  int64_t row_bytes() const { return row_bytes_; }
  // The share of some whole rows.
  uint64_t of(int64_t offset, std::span<const std::byte> bytes) const;

 private:
  int64_t total_bytes_;
  int64_t row_bytes_;
};

// The read that completes a pass over the tensor fails unless the checksum is the expected one.
StoredTensor checked_while_read(StoredTensor tensor, const std::string& name,
                                const std::string& expected);

std::string to_hex(uint64_t value);
std::string xxh3_of(std::string_view bytes);
std::string sha256_of(const fs::path& path, const Observer& observer);
// Hashes the files side by side, and fails unless each has its SHA-256.
void check_sha256(const std::multimap<fs::path, std::string>& expected, const Observer& observer);

}  // namespace linocut
