// transformers' fine-grained FP8, as in Qwen's FP8 releases: a scale for each tile of a matrix.
// Despite its name, `weight_scale_inv` multiplies.
#include <algorithm>
#include <bit>
#include <cstring>

#include "core/elements.h"
#include "formats/dialects/dialects.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

constexpr const char* kSuffix = "_scale_inv";

// Scales in single bytes are powers of two.
StoredTensor as_floats(const StoredTensor& scales) {
  if (scales.type != DType::kU8 && scales.type_name != "F8_E8M0") return scales;
  const auto read = [scales](int64_t offset, std::span<std::byte> to) {
    std::vector<uint8_t> codes(to.size() / sizeof(float));
    scales.read(offset / sizeof(float), std::as_writable_bytes(std::span(codes)));
    std::ranges::transform(codes, reinterpret_cast<float*>(to.data()), from_e8m0);
  };
  return {scales.origin, scales.type_name, DType::kF32, scales.shape, read};
}

// No file says how large a tile is, and a last one that is cut short would leave that open.
bool is_tiled(int64_t size, int64_t tiles) {
  return tiles == 1 ||
         (tiles > 0 && size % tiles == 0 && std::has_single_bit<uint64_t>(size / tiles));
}

// Tiles that are narrower than a block of kFp8Blocks are rare, and are decoded as they are read.
StoredTensor tiled_matrix(const std::string& name, const StoredTensor& codes,
                          const StoredTensor& scales) {
  if (codes.type != DType::kFp8 || codes.elements() == 0)
    refuse_part(name, codes, "the data", "a matrix of E4M3");
  const int64_t cols = codes.shape[1];
  if (!is_float(scales) || scales.shape.size() != 2 || !is_tiled(codes.shape[0], scales.shape[0]) ||
      !is_tiled(cols, scales.shape[1])) {
    refuse_part(name, scales, "the scale", "one float for each whole tile");
  }
  const int64_t across = scales.shape[1];
  const int64_t height = codes.shape[0] / scales.shape[0];
  const int64_t width = cols / across;
  constexpr int kBlock = block_of(DType::kFp8Blocks).columns;
  const DType type = width % kBlock == 0 ? DType::kFp8Blocks : DType::kF32;
  const auto read = [=](int64_t offset, std::span<std::byte> to) {
    const int64_t stride = packed_bytes(type, cols);
    const int64_t first = offset / stride;
    const int64_t rows = to.size() / stride;
    const int64_t top = first / height;
    std::vector<float> factors((ceil_div(first + rows, height) - top) * across);
    read_finite(name, scales, top * across, factors);
    thread_local std::vector<uint8_t> stored;
    stored.resize(rows * cols);
    codes.read(first * cols, std::as_writable_bytes(std::span(stored)));
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* from = &stored[row * cols];
      const float* own = &factors[((first + row) / height - top) * across];
      auto* floats = reinterpret_cast<float*>(&to[row * stride + (type == DType::kF32 ? 0 : cols)]);
      if (type == DType::kF32) {
        for (int64_t col = 0; col < cols; ++col)
          floats[col] = from_fp8(from[col]) * own[col / width];
        continue;
      }
      std::memcpy(&to[row * stride], from, cols);
      for (int64_t col = 0; col < cols; col += kBlock) floats[col / kBlock] = own[col / width];
    }
  };
  StoredTensor matrix{codes.origin, codes.type_name, type, codes.shape, read};
  if (has_blocks(type)) matrix.encoding.emplace();
  return matrix;
}

}  // namespace

void read_finegrained(TensorSet& set) {
  if (layers_with(set, kSuffix).empty() || !layers_with(set, kComfyMarker).empty()) return;
  for (const std::string& layer : layers_with(set, ".weight")) {
    const std::string name = layer + ".weight";
    StoredTensor& matrix = set.tensors.at(name);
    if (!is_bare_fp8(matrix) || matrix.shape.size() != 2) continue;
    const StoredTensor scales = as_floats(set.require(name + kSuffix));
    matrix = scales.elements() == 1 ? scaled_matrix(name, matrix, scales)
                                    : tiled_matrix(name, matrix, scales);
    set.take(layer + ".activation_scale");
    set.dialect = "finegrained";
  }
  // Its own kernels scale activations by tiles, which a scale for each token does not match.
  if (set.dialect == "finegrained") mark_weight_only(set);
}

}  // namespace linocut
