#include "checkpoint/streaming.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/fail.h"
#include "core/parallel.h"

namespace linocut {
namespace {

constexpr int64_t kPieceBytes = 3 << 20;
constexpr int64_t kCachedValues = 64 << 10;  // converted at once, so that they stay in the cache

void copy_rows(const Piece& piece, const Tensor& to) {
  const int64_t bytes = piece.cols * size_of(to.type);
  const int64_t together = to.row_bytes == bytes ? piece.rows : 1;
  for (int64_t row = 0; row < piece.rows; row += together) {
    piece.binding->values.read((piece.first + row) * bytes,
                               {to.row(row), static_cast<size_t>(together * bytes)});
  }
}

void convert_rows(const Piece& piece, const Tensor& to) {
  thread_local std::vector<float> values;
  const int64_t together = ceil_div(kCachedValues, piece.cols);
  for (int64_t first = 0; first < piece.rows; first += together) {
    const int64_t rows = std::min(together, piece.rows - first);
    values.resize(rows * piece.cols);
    piece.binding->values.read_floats((piece.first + first) * piece.cols, values);
    for (int64_t row = 0; row < rows; ++row) store_row(&values[row * piece.cols], to, first + row);
  }
}

void read_scales(const StoredTensor& scales, int64_t first, std::span<float> to) {
  if (scales.elements() > 1) return scales.read_floats(first, to);
  scales.read_floats(0, to.first(1));
  std::fill(to.begin(), to.end(), to[0]);
}

}  // namespace

void for_each_piece(std::span<const Binding> bindings, DType (*type_of)(const Binding&),
                    std::string_view stage, Observer& observer,
                    const std::function<void(const Piece&)>& work) {
  std::vector<Piece> pieces;
  for (const Binding& binding : bindings) {
    const int64_t rows = binding.kind == WeightKind::kVector ? 1 : binding.values.shape[0];
    const int64_t cols = binding.values.elements() / rows;
    const int64_t together = ceil_div(kPieceBytes, cols * size_of(type_of(binding)));
    for (int64_t first = 0; first < rows; first += together) {
      pieces.push_back({&binding, first, std::min(together, rows - first), cols});
    }
  }
  parallel_for(pieces.size(), worker_count(), [&](int64_t index, int worker) {
    observer.throw_if_cancelled();
    if (worker == 0) observer.progress(stage, index, pieces.size());
    work(pieces[index]);
  });
  observer.progress(stage, pieces.size(), pieces.size());
}

void read_piece(const Piece& piece, const Tensor& to) {
  const Binding& binding = *piece.binding;
  if (binding.values.type == to.type) {
    copy_rows(piece, to);
  } else {
    convert_rows(piece, to);
  }
  if (to.scales == nullptr) return;
  const std::span scales(to.scales, piece.rows);
  if (binding.scales) read_scales(*binding.scales, piece.first, scales);
  if (!std::all_of(scales.begin(), scales.end(),
                   [](float scale) { return std::isfinite(scale); })) {
    fail(
        "{}: tensor {:?} holds values that are not finite. The file is damaged: download or make "
        "it again.",
        binding.values.origin, binding.name);
  }
}

}  // namespace linocut
