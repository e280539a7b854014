#pragma once

#include <map>
#include <mutex>
#include <span>

#include "core/file.h"

namespace linocut {

// A file of tensors that refuses the zeros which a download leaves where it has claimed the space
// and not yet filled it. They differ from a model's own in that they ignore where tensors lie.
class TensorFile {
 public:
  explicit TensorFile(const fs::path& path) : file_(File::open(path)) {}

  const File& raw() const { return file_; }
  void add_tensor(int64_t begin, int64_t bytes, std::span<const int64_t> shape);
  // Once all have been added.
  void check_tail() const;
  // Finds the holes of a download in segments, at no cost in reading. Safe for many threads.
  void read(int64_t offset, std::span<std::byte> to) const;

 private:
  struct Extent {
    int64_t end, row_bytes;
  };
  enum class Side : int8_t { kBefore = -1, kAfter = 1 };

  void check_zeros_around(int64_t offset) const;
  int64_t edge_of_zeros(int64_t from, Side side) const;
  int matrices_within(int64_t begin, int64_t end) const;
  bool is_torn_at(int64_t edge, Side zeros, bool over_a_matrix) const;

  File file_;
  std::map<int64_t, Extent> tensors_;  // by their first byte
  mutable std::mutex mutex_;
  mutable std::map<int64_t, int64_t> own_zeros_;  // from the end of each run to its start
};

}  // namespace linocut
