#include "formats/containers/tensor_file.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <string>

#include "core/fail.h"

namespace linocut {
namespace {

constexpr int64_t kShortestHole = 4 << 10;
constexpr int64_t kProbeBytes = 2 << 10;
constexpr int64_t kProbeSpacing = 16 << 10;
constexpr int64_t kLargestRead = 1 << 20;
constexpr int64_t kEdgeBytes = 16;    // so many zeros are no accident among dense values
constexpr int kMostZeroMatrices = 6;  // one after another

// Of at least one byte.
bool is_zeros(const void* data, size_t size) {
  const auto* bytes = static_cast<const char*>(data);
  return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, size - 1) == 0;
}

// Half of the bytes are zero where BF16 was widened to FP32.
bool is_dense_at(const File& file, int64_t offset, int64_t bytes) {
  return offset >= 0 && offset + bytes <= file.size() &&
         std::ranges::count(file.read(offset, bytes), '\0') <= bytes * 2 / 3;
}

}  // namespace

void TensorFile::add_tensor(int64_t begin, int64_t bytes, std::span<const int64_t> shape) {
  if (bytes == 0) return;
  const int64_t rows = shape.size() > 1 ? std::min(shape[0], bytes) : 1;
  tensors_[begin] = {begin + bytes, bytes / rows};
}

void TensorFile::check_tail() const {
  if (tensors_.empty()) return;
  const int64_t end = tensors_.rbegin()->second.end;
  if (end < kShortestHole) return;
  const std::string tail = file_.read(end - kShortestHole, kShortestHole);
  if (is_zeros(tail.data(), tail.size())) check_zeros_around(end - 1);
}

void TensorFile::read(int64_t offset, std::span<std::byte> to) const {
  file_.read(offset, to);
  const int64_t probe = std::min(kProbeBytes, std::ssize(to));
  for (int64_t next = 0; probe > 0 && next < std::ssize(to) + kProbeSpacing - probe;
       next += kProbeSpacing) {
    const int64_t at = std::min(next, std::ssize(to) - probe);
    if (is_zeros(&to[at], probe)) check_zeros_around(offset + at);
  }
}

void TensorFile::check_zeros_around(int64_t offset) const {
  const std::scoped_lock lock(mutex_);
  const auto known = own_zeros_.upper_bound(offset);
  if (known != own_zeros_.end() && known->second <= offset) return;
  const int64_t begin = edge_of_zeros(offset, Side::kBefore);
  const int64_t end = edge_of_zeros(offset, Side::kAfter);
  if (end - begin < kShortestHole) return;
  const int matrices = matrices_within(begin, end);
  if (matrices > kMostZeroMatrices || is_torn_at(begin, Side::kAfter, matrices > 0) ||
      is_torn_at(end, Side::kBefore, matrices > 0)) {
    fail(
        "{}: holds only zeros from byte {} to {}, as an unfinished download does. Let the "
        "download finish, or download the file again.",
        file_.path().string(), begin, end);
  }
  own_zeros_[end] = begin;
}

// It gives up once the run is too long to be the model's own.
int64_t TensorFile::edge_of_zeros(int64_t from, Side side) const {
  const bool back = side == Side::kBefore;
  int64_t edge = from;
  for (int64_t wanted = kShortestHole;; wanted = std::min(2 * wanted, kLargestRead)) {
    const int64_t count = std::min(wanted, back ? edge : file_.size() - edge);
    if (count <= 0 ||
        matrices_within(std::min(from, edge), std::max(from, edge)) > kMostZeroMatrices) {
      return edge;
    }
    const int64_t first = back ? edge - count : edge;
    const std::string bytes = file_.read(first, count);
    if (!is_zeros(bytes.data(), count)) {
      return first + (back ? bytes.find_last_not_of('\0') + 1 : bytes.find_first_not_of('\0'));
    }
    edge = back ? first : first + count;
  }
}

int TensorFile::matrices_within(int64_t begin, int64_t end) const {
  int count = 0;
  for (auto next = tensors_.lower_bound(begin); next != tensors_.end() && next->second.end <= end;
       ++next) {
    count += next->second.row_bytes < next->second.end - next->first ? 1 : 0;
  }
  return count;
}

// Whether dense values turn into zeros inside a tensor. Padding and unused outputs do so too, but
// by whole rows or whole columns, and they stay within the tensor.
bool TensorFile::is_torn_at(int64_t edge, Side zeros, bool over_a_matrix) const {
  const auto after = tensors_.lower_bound(edge);
  if (after == tensors_.begin()) return false;
  const int64_t begin = std::prev(after)->first;
  const Extent& tensor = std::prev(after)->second;
  const auto is_inside = [&](int64_t at) { return at >= begin && at + kEdgeBytes <= tensor.end; };
  const int64_t blank = zeros == Side::kAfter ? edge : edge - kEdgeBytes;
  const int64_t filled = zeros == Side::kAfter ? edge - 4 * kEdgeBytes : edge;
  if (edge >= tensor.end || !is_inside(blank) || !is_dense_at(file_, filled, 4 * kEdgeBytes))
    return false;
  if (over_a_matrix) return true;
  const auto row_of = [&](int64_t at) { return (at - begin) / tensor.row_bytes; };
  const int64_t same_columns = blank - static_cast<int>(zeros) * tensor.row_bytes;
  return row_of(std::min(blank, edge - 1)) == row_of(std::max(blank + kEdgeBytes - 1, edge)) &&
         is_inside(same_columns) && is_dense_at(file_, same_columns, kEdgeBytes);
}

}  // namespace linocut
