#include "formats/dialects/grouped_int8.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/elements.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

// A plane holds some bits of each code of a row, the first column's lowest in each byte.
template <int kBits>
[[gnu::always_inline]] inline void add_plane(const uint8_t* __restrict plane, int64_t cols,
                                             int shift, uint8_t* __restrict codes) {
  constexpr int kPerByte = 8 / kBits;
  for (int64_t byte = 0; byte < cols / kPerByte; ++byte) {
    for (int i = 0; i < kPerByte; ++i)
      codes[byte * kPerByte + i] |= (plane[byte] >> i * kBits & ((1 << kBits) - 1)) << shift;
  }
}

LINOCUT_VECTORIZED void unpack(const uint8_t* row, int64_t cols, int bits, uint8_t* codes) {
  std::fill_n(codes, cols, 0);
  const int low = bits == 3 ? 2 : 4;
  if (low == 4) add_plane<4>(row, cols, 0, codes);
  if (low == 2) add_plane<2>(row, cols, 0, codes);
  if (bits - low == 2) add_plane<2>(row + cols * low / 8, cols, low, codes);
  if (bits - low == 1) add_plane<1>(row + cols * low / 8, cols, low, codes);
}

// From codes to INT8, in place. The group is a multiple of four.
LINOCUT_VECTORIZED void apply_levels(const float* __restrict levels, const float* __restrict scales,
                                     int64_t group, int64_t cols, float* __restrict values,
                                     uint8_t* __restrict codes) {
  for (int64_t first = 0; first < cols; first += group, ++scales) {
    for (int64_t col = first; col < first + group; col += 4) {
      for (int i = 0; i < 4; ++i) values[col + i] = levels[codes[col + i]] * *scales;
    }
  }
  for (int64_t col = 0; col < cols; ++col) {
    const uint32_t bits = bits_of(values[col]);
    const uint32_t size = std::min(bits & 0x7FFFFFFF, bits_of(kInt8Max));
    codes[col] = to_int8(float_of(size | (bits & 0x80000000)));
  }
}

// Without a codebook, they are the integers around zero.
std::vector<float> read_levels(const std::string& name, const std::optional<StoredTensor>& codebook,
                               int bits) {
  std::vector<float> levels(1 << bits);
  std::iota(levels.begin(), levels.end(), -(1 << (bits - 1)));
  if (!codebook) return levels;
  if (!is_float(*codebook) || codebook->elements() != std::ssize(levels))
    refuse_part(name, *codebook, "the codebook", fmt::format("{} floats", levels.size()));
  read_finite(name, *codebook, 0, levels);
  return levels;
}

}  // namespace

StoredTensor grouped_int8_matrix(TensorSet& set, const std::string& name, int64_t group) {
  const StoredTensor packed = set.require(name);
  StoredTensor scales = set.require(name + "_s_rel");
  if (scales.type == DType::kU8) scales.type = DType::kFp8;
  if (packed.shape.size() != 2 || packed.elements() == 0 ||
      (packed.type != DType::kInt8 && packed.type != DType::kU8)) {
    refuse_part(name, packed, "the data", "a matrix of bytes");
  }
  const int64_t width = packed.shape[1];
  const bool fits = (is_float(scales) || scales.type == DType::kFp8) && scales.shape.size() == 2 &&
                    scales.shape[0] == packed.shape[0] && scales.shape[1] > 0 && group > 0 &&
                    group % 4 == 0 && group <= width * 8 / scales.shape[1];
  const int64_t cols = fits ? scales.shape[1] * group : 0;
  const int64_t bits = fits && cols % 8 == 0 && width * 8 % cols == 0 ? width * 8 / cols : 0;
  if (bits < 3 || bits > 6) {
    refuse_part(name, scales, "the scale of the groups",
                fmt::format("one float for every {} codes of 3 to 6 bits in {} bytes", group,
                            packed.shape));
  }
  const std::string codebook = name + "_codebook";
  const std::vector<float> levels =
      read_levels(name, bits == 3 ? set.require(codebook) : set.take(codebook), bits);
  const auto read = [=](int64_t offset, std::span<std::byte> to) {
    const int64_t rows = to.size() / cols;
    const int64_t groups = cols / group;
    thread_local std::vector<uint8_t> stored;
    thread_local std::vector<float> factors;
    thread_local std::vector<float> values;
    stored.resize(rows * width);
    factors.resize(rows * groups);
    values.resize(cols);
    packed.read(offset / cols * width, std::as_writable_bytes(std::span(stored)));
    read_finite(name, scales, offset / group, factors);
    for (int64_t row = 0; row < rows; ++row) {
      auto* codes = reinterpret_cast<uint8_t*>(&to[row * cols]);
      unpack(&stored[row * width], cols, bits, codes);
      apply_levels(levels.data(), &factors[row * groups], group, cols, values.data(), codes);
    }
  };
  StoredTensor matrix =
      scaled_matrix(name, {packed.origin, "I8", DType::kInt8, {packed.shape[0], cols}, read},
                    set.require(name + "_s_channel"));
  matrix.encoding->format = fmt::format("w{}a8", bits);
  return matrix;
}

}  // namespace linocut
