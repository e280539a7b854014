#include "formats/encoded.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/fail.h"

namespace linocut {
namespace {

using Bytes = std::vector<std::byte>;

bool is_one_byte(const StoredTensor& tensor) {
  return tensor.type_name.starts_with("F8_") || tensor.type == DType::kU8;
}

std::shared_ptr<const StoredTensor> checked_scales(const std::string& name, int64_t rows,
                                                   const std::optional<StoredTensor>& scales) {
  if (!scales) return nullptr;
  const bool by_row =
      scales->elements() == rows && !scales->shape.empty() && scales->shape[0] == rows;
  const StoredTensor floats = scales->type_name == "F64" ? narrowed(*scales) : *scales;
  if (!is_float(floats) || (scales->elements() != 1 && !by_row)) {
    refuse_part(name, *scales, "the scale", "one float, or one for each row");
  }
  return std::make_shared<StoredTensor>(floats);
}

int64_t stored_width(int64_t blocks, BlockLayout layout) {
  return round_up(round_up(blocks, layout.pad_to), layout.swizzled ? 4 : 1);
}

// Writes the scales of rows from `first` on, each `stride` after the one before.
void read_block_scales(const StoredTensor& scales, BlockLayout layout, int64_t blocks,
                       int64_t first, int64_t rows, std::byte* to, int64_t stride) {
  const int64_t band = layout.swizzled ? 128 : 1;
  const int64_t width = stored_width(blocks, layout);
  const int64_t top = first / band * band;
  Bytes stored((round_up(first + rows, band) - top) * width);
  scales.read(top * width, stored);
  for (int64_t row = first - top; row < first - top + rows; ++row, to += stride) {
    const std::byte* from = &stored[row / band * band * width];
    if (!layout.swizzled) {
      std::copy_n(from, blocks, to);
      continue;
    }
    from += row % 32 * 16 + row % 128 / 32 * 4;
    for (int64_t block = 0; block < blocks; ++block) to[block] = from[block / 4 * 512 + block % 4];
  }
}

// Joins each row's codes and block scales, as core/blocks.h reads them.
StoredTensor block_matrix(const std::string& name, DType type, const StoredTensor& codes,
                          const StoredTensor& scales, BlockLayout layout) {
  const int per_byte = type == DType::kFp4 ? 2 : 1;
  const int block = block_of(type).columns;
  if (codes.shape.size() != 2 || codes.elements() == 0 || codes.shape[1] * per_byte % block != 0 ||
      codes.type != (type == DType::kFp4 ? DType::kU8 : DType::kFp8)) {
    refuse_part(name, codes, "the data", fmt::format("a matrix of whole {} blocks", name_of(type)));
  }
  const int64_t rows = codes.shape[0];
  const int64_t width = codes.shape[1];
  const int64_t blocks = width * per_byte / block;
  const int64_t count = round_up(rows, layout.swizzled ? 128 : 1) * stored_width(blocks, layout);
  if (!is_one_byte(scales) || scales.elements() != count) {
    refuse_part(name, scales, "the block scale", fmt::format("{} bytes", count));
  }
  const auto read = [=](int64_t offset, std::span<std::byte> to) {
    const int64_t stride = width + blocks;
    const int64_t wanted = to.size() / stride;
    thread_local Bytes stored;
    stored.resize(wanted * width);
    codes.read(offset / stride * width, stored);
    for (int64_t row = 0; row < wanted; ++row) {
      const std::byte* from = &stored[row * width];
      std::transform(
          from, from + width, &to[row * stride],
          [swap = layout.even_high](std::byte two) { return swap ? two << 4 | two >> 4 : two; });
    }
    read_block_scales(scales, layout, blocks, offset / stride, wanted, &to[width], stride);
  };
  return {codes.origin, codes.type_name, type, {rows, width * per_byte}, read, {}, Encoding()};
}

}  // namespace

void refuse_part(const std::string& name, const StoredTensor& tensor, std::string_view part,
                 std::string_view expected) {
  fail(
      "{}: {} of {:?} has type {} and shape {}, and should be {}. Download or make the file again.",
      tensor.origin, part, name, tensor.type_name, tensor.shape, expected);
}

void read_finite(const std::string& name, const StoredTensor& scales, int64_t first,
                 std::span<float> to) {
  scales.read_floats(first, to);
  if (!std::isfinite(largest_magnitude(to.data(), to.size())))
    refuse_part(name, scales, "a scale", "finite");
}

bool is_float(const StoredTensor& tensor) {
  return tensor.type == DType::kF32 || tensor.type == DType::kBf16 || tensor.type == DType::kF16;
}

StoredTensor narrowed(const StoredTensor& tensor) {
  const auto from = [&]<typename Wide>(Wide) -> StoredTensor {
    const auto read = [tensor](int64_t offset, std::span<std::byte> to) {
      std::vector<Wide> values(to.size() / sizeof(float));
      tensor.read(offset / sizeof(float) * sizeof(Wide), std::as_writable_bytes(std::span(values)));
      std::ranges::copy(values, reinterpret_cast<float*>(to.data()));
    };
    return {tensor.origin, tensor.type_name, DType::kF32, tensor.shape, read};
  };
  if (tensor.type_name == "F64") return from(double{});
  if (tensor.type_name == "I64") return from(int64_t{});
  return tensor.type_name == "I32" ? from(int32_t{}) : tensor;
}

StoredTensor scaled_matrix(const std::string& name, StoredTensor codes,
                           const std::optional<StoredTensor>& scales) {
  const bool known =
      codes.type == DType::kFp8 || codes.type == DType::kE5m2 || codes.type == DType::kInt8;
  if (!known || codes.shape.empty() || codes.elements() == 0) {
    refuse_part(name, codes, "the data", "a matrix of E4M3, E5M2 or INT8");
  }
  codes.encoding = {checked_scales(name, codes.shape[0], scales)};
  return codes;
}

StoredTensor nvfp4_matrix(const std::string& name, const StoredTensor& codes,
                          const StoredTensor& block_scales,
                          const std::optional<StoredTensor>& global_scale, BlockLayout layout) {
  StoredTensor matrix = block_matrix(name, DType::kFp4, codes, block_scales, layout);
  matrix.encoding = {checked_scales(name, matrix.shape[0], global_scale)};
  return matrix;
}

StoredTensor mxfp8_matrix(const std::string& name, const StoredTensor& codes,
                          const StoredTensor& block_scales, BlockLayout layout) {
  return block_matrix(name, DType::kMxFp8, codes, block_scales, layout);
}

void set_smoothing(const std::string& name, StoredTensor& matrix, const StoredTensor& factors,
                   bool divides) {
  const int64_t cols = matrix.shape.back();
  // Columns that pad the last block have no factor.
  if (!is_float(factors) || factors.elements() > cols ||
      factors.elements() <= cols - block_of(matrix.type.value()).columns) {
    refuse_part(name, factors, "the smoothing", fmt::format("{} floats", cols));
  }
  std::vector<float>& smoothing = matrix.encoding.value().smoothing = factors.read_all();
  for (float& factor : smoothing) {
    if (divides) factor = 1 / factor;
    if (!std::isnormal(factor)) refuse_part(name, factors, "the smoothing", "finite, with no zero");
  }
  smoothing.resize(cols, 1);
}

void set_rotation(const std::string& name, StoredTensor& matrix, int64_t group) {
  if ((group != 4 && group != 16 && group != 64 && group != 256) ||
      matrix.shape.back() % group != 0) {
    fail(
        "{}: {:?} is rotated in groups of {}. linocut takes 4, 16, 64 or 256, dividing the {} "
        "inputs. Use another file.",
        matrix.origin, name, group, matrix.shape.back());
  }
  matrix.encoding.value().rotation = group;
}

StoredTensor decoded(const StoredTensor& tensor) {
  if (!tensor.encoding) return tensor;
  const int64_t cols = tensor.row_elements();
  const auto read = [tensor, cols](int64_t offset, std::span<std::byte> bytes) {
    const auto& [scales, smoothing, rotation, weight_only, format] = *tensor.encoding;
    const std::span to(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float));
    const int64_t first = offset / sizeof(float);
    tensor.read_floats(first, to);
    std::vector<float> by_row(to.size() / cols, 1);
    if (scales) read_scales(*scales, first / cols, by_row);
    for (size_t row = 0; row < by_row.size(); ++row) {
      const std::span values = to.subspan(row * cols, cols);
      for (float& value : values) value *= by_row[row];
      rotate(values.data(), cols, rotation);
      std::transform(smoothing.begin(), smoothing.end(), values.begin(), values.begin(),
                     std::multiplies<>());
    }
  };
  return {tensor.origin, tensor.type_name, DType::kF32, tensor.shape, read};
}

StoredTensor slice_rows(const StoredTensor& tensor, int64_t first, int64_t count) {
  StoredTensor slice = tensor.for_random_access();
  slice.shape[0] = count;
  const int64_t start =
      first * packed_bytes(tensor.type.value(), tensor.elements() / tensor.shape[0]);
  slice.read = [read = slice.read, start](int64_t offset, std::span<std::byte> to) {
    read(start + offset, to);
  };
  if (tensor.encoding && tensor.encoding->scales && tensor.encoding->scales->elements() > 1) {
    slice.encoding->scales =
        std::make_shared<StoredTensor>(slice_rows(*tensor.encoding->scales, first, count));
  }
  return slice;
}

}  // namespace linocut
