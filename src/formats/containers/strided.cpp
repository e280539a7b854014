#include "formats/containers/strided.h"

#include <algorithm>

#include "core/portable.h"

namespace linocut {
namespace {

// Of each element of a row from the row's first. The last is the largest.
std::vector<int64_t> column_offsets(const StridedView& view) {
  std::vector<int64_t> offsets{0};
  for (size_t axis = view.shape.size() - 1; axis > 0; --axis) {
    const size_t inner = offsets.size();
    for (size_t at = inner; at < inner * view.shape[axis]; ++at)
      offsets.push_back(offsets[at - inner] + view.strides[axis]);
  }
  return offsets;
}

struct Axis {
  std::vector<int64_t> offsets;  // in the file
  int64_t step;                  // in the result
};

}  // namespace

bool StridedView::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
  }
  return true;
}

void StridedView::operator()(int64_t offset, std::span<std::byte> to) const {
  if (to.empty() || is_contiguous()) return file->read(start + offset, to);
  Axis inner{column_offsets(*this), element_bytes};
  const int64_t row_bytes = inner.offsets.size() * element_bytes;
  const int64_t first = offset / row_bytes;
  const int64_t rows = round_up(offset + to.size(), row_bytes) / row_bytes - first;
  Axis outer{{}, row_bytes};
  for (int64_t row = 0; row < rows; ++row) outer.offsets.push_back(row * strides[0]);

  // One read for each row or for each column, whichever is less work. A call costs about a page.
  const auto cost = [](const Axis& calls, const Axis& run) {
    return calls.offsets.size() * (run.offsets.back() + 4096.0);
  };
  if (cost(inner, outer) < cost(outer, inner)) std::swap(inner, outer);
  std::vector<std::byte> run((inner.offsets.back() + 1) * element_bytes);
  std::vector<std::byte> gathered(rows * row_bytes);
  for (size_t i = 0; i < outer.offsets.size(); ++i) {
    file->read(start + (first * strides[0] + outer.offsets[i]) * element_bytes, run);
    for (size_t j = 0; j < inner.offsets.size(); ++j) {
      std::copy_n(&run[inner.offsets[j] * element_bytes], element_bytes,
                  &gathered[i * outer.step + j * inner.step]);
    }
  }
  std::copy_n(&gathered[offset - first * row_bytes], to.size(), to.begin());
}

}  // namespace linocut
