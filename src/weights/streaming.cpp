#include "weights/streaming.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/elements.h"
#include "core/fail.h"
#include "core/parallel.h"

namespace linocut {
namespace {

constexpr int64_t kLargestPiece = 3 << 20;
constexpr int64_t kSmallestPiece = 128 << 10;
constexpr int64_t kLeastPieces = 48;         // so that one layer alone keeps every thread busy
constexpr int64_t kCachedValues = 64 << 10;  // converted at once, so that they stay in the cache

Piece whole(const Binding& binding) {
  const Shape& shape = binding.values.shape;
  const int64_t rows = binding.kind == WeightKind::kVector || shape.size() == 1 ? 1 : shape[0];
  return {&binding, 0, rows, binding.values.elements() / rows};
}

int64_t loaded_row_bytes(const Piece& piece) {
  const Tensor* weight = piece.binding->weight;
  return packed_bytes(weight != nullptr ? weight->type : DType::kBf16, piece.cols);
}

void copy_rows(const Piece& piece, const Tensor& to) {
  const int64_t bytes = packed_bytes(to.type, piece.cols);
  const int64_t together = to.row_bytes == bytes ? piece.rows : 1;
  for (int64_t row = 0; row < piece.rows; row += together) {
    piece.binding->values.read((piece.first + row) * bytes,
                               {to.row(row), static_cast<size_t>(together * bytes)});
  }
}

[[noreturn]] void fail_as_not_finite(const Binding& binding) {
  fail(
      "{}: tensor {:?} holds values that are not finite. The file is damaged: download or make "
      "it again.",
      binding.values.origin, binding.name);
}

// Of dense rows with no padding. No finite number has all its exponent's bits set.
LINOCUT_VECTORIZED bool all_finite(const Tensor& host) {
  const int64_t count = host.rows * host.cols;
  if (host.type == DType::kF32) return std::isfinite(largest_magnitude(host.row<float>(0), count));
  const uint16_t exponent = host.type == DType::kBf16 ? 0x7F80 : 0x7C00;
  uint16_t largest = 0;
  for (const uint16_t bits : std::span(host.row<uint16_t>(0), count))
    largest = std::max<uint16_t>(largest, bits & exponent);
  return largest != exponent;
}

}  // namespace

std::vector<Piece> cut_into_pieces(std::span<const Binding> bindings) {
  int64_t total = 0;
  for (const Binding& binding : bindings)
    total += whole(binding).rows * loaded_row_bytes(whole(binding));
  const int64_t piece_bytes = std::clamp(total / kLeastPieces, kSmallestPiece, kLargestPiece);
  std::vector<Piece> pieces;
  for (const Binding& binding : bindings) {
    const Piece all = whole(binding);
    const int64_t together = ceil_div(piece_bytes, loaded_row_bytes(all));
    for (int64_t first = 0; first < all.rows; first += together) {
      pieces.push_back({&binding, first, std::min(together, all.rows - first), all.cols});
    }
  }
  return pieces;
}

void stream(int64_t count, std::string_view stage, Observer& observer,
            const std::function<void(int64_t)>& work) {
  parallel_for(count, worker_count(), [&](int64_t index, int worker) {
    observer.throw_if_cancelled();
    if (worker == 0 && !stage.empty()) observer.progress(stage, index, count);
    work(index);
  });
  if (!stage.empty() && count > 0) observer.progress(stage, count, count);
}

void for_each_row(const Piece& piece, const std::function<void(int64_t, const float*)>& visit) {
  const Binding& binding = *piece.binding;
  thread_local std::vector<float> values;
  const int64_t together = ceil_div(kCachedValues, piece.cols);
  for (int64_t first = 0; first < piece.rows; first += together) {
    const int64_t rows = std::min(together, piece.rows - first);
    values.resize(rows * piece.cols);
    binding.values.read_floats((piece.first + first) * piece.cols, values);
    for (int64_t index = 0; index < rows; ++index) {
      float* row = &values[index * piece.cols];
      if (const auto& factors = binding.column_factors) {
        std::transform(factors->begin(), factors->end(), row, row, std::multiplies<>());
      }
      rotate(row, piece.cols, binding.rotation);
      visit(first + index, row);
    }
  }
}

void find_fp4_scales(std::span<Binding> bindings, std::string_view stage, Observer& observer) {
  std::vector<Piece> pieces = cut_into_pieces(bindings);
  std::erase_if(pieces, [](const Piece& piece) {
    const Binding& binding = *piece.binding;
    return binding.weight == nullptr || binding.weight->type != DType::kFp4 || binding.scales;
  });
  const auto keep_larger = [](float& largest, float value) {
    if (std::isnan(value) || value > largest) largest = value;
  };
  std::vector<float> largest(pieces.size());
  stream(pieces.size(), stage, observer, [&](int64_t i) {
    for_each_row(pieces[i], [&](int64_t, const float* row) {
      keep_larger(largest[i], largest_magnitude(row, pieces[i].cols));
    });
  });
  for (size_t i = 0; i < pieces.size(); ++i) {
    keep_larger(bindings[pieces[i].binding - bindings.data()].fp4_scale,
                scale_for(largest[i], kFp4Max * kFp8Max));
  }
}

void require_finite(const Binding& binding, std::span<const float> values) {
  if (!std::isfinite(largest_magnitude(values.data(), values.size()))) fail_as_not_finite(binding);
}

void require_finite(std::span<const Binding> bindings, Observer& observer) {
  const std::vector<Piece> pieces = cut_into_pieces(bindings);
  stream(pieces.size(), "verify", observer, [&](int64_t i) {
    const Binding& binding = *pieces[i].binding;
    for_each_row(pieces[i], [&](int64_t, const float* row) {
      require_finite(binding, {row, static_cast<size_t>(pieces[i].cols)});
    });
    if (binding.scales && pieces[i].first == 0) require_finite(binding, binding.scales->read_all());
  });
}

void read_piece(const Piece& piece, const Tensor& to) {
  const Binding& binding = *piece.binding;
  const std::span scales(to.scales, to.scales != nullptr ? piece.rows : 0);
  std::fill(scales.begin(), scales.end(), binding.fp4_scale);
  if (binding.values.type == to.type) {
    copy_rows(piece, to);
  } else if (binding.values.type == DType::kMxFp8) {
    for_each_row(piece,
                 [&](int64_t row, const float* values) { store_fp8_row_exactly(values, to, row); });
  } else {
    for_each_row(piece, [&](int64_t row, const float* values) { store_row(values, to, row); });
  }
  if (binding.scales) read_scales(*binding.scales, piece.first, scales);
  // Ampere's products would take the code for NaN as a number.
  for (int64_t row = 0; to.type == DType::kFp8 && row < piece.rows; ++row) {
    if (has_fp8_nan(to.row<uint8_t>(row), piece.cols)) scales[row] = NAN;
  }
  require_finite(binding, scales);
}

Tensor read_packed(const Piece& piece, DType type) {
  const Tensor packed{type, piece.rows, piece.cols, packed_bytes(type, piece.cols)};
  thread_local std::vector<std::byte> memory;
  memory.resize(packed.storage_bytes());
  const Tensor host = packed.placed_at(memory.data());
  read_piece(piece, host);
  if (!is_quantized(type) && !all_finite(host)) fail_as_not_finite(*piece.binding);
  return host;
}

}  // namespace linocut
