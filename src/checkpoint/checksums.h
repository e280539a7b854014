#pragma once

#include "formats/stored.h"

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

}  // namespace linocut
