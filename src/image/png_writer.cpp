#include <libdeflate.h>

#include <algorithm>
#include <memory>
#include <new>

#include "core/file.h"
#include "image/checks.h"
#include "linocut/image.h"

namespace linocut {
namespace {

using namespace std::string_literals;

// On photographs, higher levels take several times as long to save a few percent.
constexpr int kCompressionLevel = 1;

std::string big_endian(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

void append_chunk(std::string& png, std::string_view type, std::string_view data) {
  png += big_endian(data.size());
  const size_t start = png.size();
  png.append(type).append(data);
  png += big_endian(libdeflate_crc32(0, &png[start], png.size() - start));
}

// PNG's "average" filter: each byte less the mean of its left and upper neighbours.
std::vector<uint8_t> filter_rows(const Image& image) {
  constexpr uint8_t kAverage = 3;
  const size_t stride = kRgb * image.width;
  const std::vector<uint8_t> black(stride);
  std::vector<uint8_t> filtered((1 + stride) * image.height);
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* row = &image.pixels[y * stride];
    const uint8_t* above = y == 0 ? black.data() : row - stride;
    uint8_t* out = &filtered[y * (1 + stride)];
    *out++ = kAverage;
    for (size_t i = 0; i < kRgb; ++i) out[i] = row[i] - above[i] / 2;
    for (size_t i = kRgb; i < stride; ++i) out[i] = row[i] - (row[i - kRgb] + above[i]) / 2;
  }
  return filtered;
}

std::string compress(const std::vector<uint8_t>& bytes) {
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(kCompressionLevel), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::string packed(libdeflate_zlib_compress_bound(compressor.get(), bytes.size()), '\0');
  packed.resize(libdeflate_zlib_compress(compressor.get(), bytes.data(), bytes.size(),
                                         packed.data(), packed.size()));
  return packed;
}

}  // namespace

std::string encode_png(const Image& image) {
  check_image(image);
  std::string png = "\x89PNG\r\n\x1a\n";
  // 8 bits a channel, RGB, the standard compression and filters, no interlacing.
  append_chunk(png, "IHDR", big_endian(image.width) + big_endian(image.height) + "\x08\x02\0\0\0"s);
  // More programs read tEXt, but it is Latin-1. The further zeros of iTXt decline compression, a
  // language and a translated keyword.
  if (std::ranges::any_of(image.parameters, [](uint8_t byte) { return byte >= 0x80; })) {
    append_chunk(png, "iTXt", "parameters\0\0\0\0\0"s + image.parameters);
  } else if (!image.parameters.empty()) {
    append_chunk(png, "tEXt", "parameters\0"s + image.parameters);
  }
  append_chunk(png, "IDAT", compress(filter_rows(image)));
  append_chunk(png, "IEND", "");
  return png;
}

void write_png(const Image& image, const fs::path& path) { write_file(path, encode_png(image)); }

}  // namespace linocut
