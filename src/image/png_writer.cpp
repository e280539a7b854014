// Strips of rows are filtered and compressed on threads of their own, into one zlib stream.
#include <zlib.h>

#include <algorithm>
#include <new>

#include "core/file.h"
#include "core/parallel.h"
#include "core/portable.h"
#include "image/checks.h"
#include "linocut/image.h"

namespace linocut {
namespace {

using namespace std::string_literals;

constexpr int kStripPixels = 32 << 10;

size_t channels_of(const Image& image) { return image.alpha.empty() ? kRgb : kRgb + 1; }

std::string big_endian(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

void append_chunk(std::string& png, std::string_view type, std::string_view data) {
  png += big_endian(data.size());
  const size_t start = png.size();
  png.append(type).append(data);
  png += big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(&png[start]), png.size() - start));
}

void read_row(const Image& image, int y, std::vector<uint8_t>& to) {
  const size_t first = static_cast<size_t>(y) * image.width;
  if (image.alpha.empty()) {
    std::copy_n(&image.pixels[first * kRgb], to.size(), to.begin());
    return;
  }
  auto next = to.begin();
  for (size_t pixel = first; next != to.end(); ++pixel) {
    next = std::copy_n(&image.pixels[pixel * kRgb], kRgb, next);
    *next++ = image.alpha[pixel];
  }
}

// PNG's "average" filter: each byte less the mean of its left and upper neighbours.
std::vector<uint8_t> filter_rows(const Image& image, int first, int count) {
  constexpr uint8_t kAverage = 3;
  const size_t channels = channels_of(image);
  const size_t stride = channels * image.width;
  std::vector<uint8_t> above(stride);
  std::vector<uint8_t> row(stride);
  if (first > 0) read_row(image, first - 1, above);
  std::vector<uint8_t> filtered((1 + stride) * count);
  for (int y = 0; y < count; ++y, above.swap(row)) {
    read_row(image, first + y, row);
    uint8_t* out = &filtered[y * (1 + stride)];
    *out++ = kAverage;
    const uint8_t* own = row.data();
    const uint8_t* upper = above.data();
    for (size_t i = 0; i < channels; ++i) out[i] = own[i] - upper[i] / 2;
    for (size_t i = channels; i < stride; ++i) out[i] = own[i] - (own[i - channels] + upper[i]) / 2;
  }
  return filtered;
}

struct Strip {
  std::string packed;
  size_t bytes = 0;
  uLong adler = 0;
};

// On filtered photographs, looking for more than runs takes far longer and saves next to nothing.
Strip compress(std::vector<uint8_t> bytes, bool last) {
  constexpr int kRawStream = -15;
  z_stream stream{};
  Strip strip{std::string(compressBound(bytes.size()) + 16, '\0'), bytes.size(),
              adler32_z(1, bytes.data(), bytes.size())};
  if (deflateInit2(&stream, 1, Z_DEFLATED, kRawStream, 8, Z_RLE) != Z_OK) throw std::bad_alloc();
  stream.next_in = bytes.data();
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(strip.packed.data());
  stream.avail_out = strip.packed.size();
  deflate(&stream, last ? Z_FINISH : Z_SYNC_FLUSH);
  strip.packed.resize(stream.total_out);
  deflateEnd(&stream);
  return strip;
}

void append_pixels(std::string& png, const Image& image) {
  const int rows = ceil_div(kStripPixels, image.width);
  std::vector<Strip> strips(ceil_div(image.height, rows));
  parallel_for(strips.size(), std::min<int>(worker_count(), strips.size()), [&](int64_t i, int) {
    const int left = image.height - i * rows;
    strips[i] = compress(filter_rows(image, i * rows, std::min(rows, left)), left <= rows);
  });
  uLong adler = 1;
  for (const Strip& strip : strips) adler = adler32_combine(adler, strip.adler, strip.bytes);
  strips.front().packed.insert(0, "\x78\x01");
  strips.back().packed += big_endian(adler);
  for (const Strip& strip : strips) append_chunk(png, "IDAT", strip.packed);
}

}  // namespace

std::string encode_png(const Image& image) {
  check_image(image);
  std::string png = "\x89PNG\r\n\x1a\n";
  // 8 bits a channel, RGB or RGBA, the standard compression and filters, no interlacing.
  append_chunk(png, "IHDR",
               big_endian(image.width) + big_endian(image.height) +
                   (image.alpha.empty() ? "\x08\x02" : "\x08\x06") + "\0\0\0"s);
  // More programs read tEXt, but it is Latin-1. The further zeros of iTXt decline compression, a
  // language and a translated keyword.
  if (std::ranges::any_of(image.parameters, [](uint8_t byte) { return byte >= 0x80; })) {
    append_chunk(png, "iTXt", "parameters\0\0\0\0\0"s + image.parameters);
  } else if (!image.parameters.empty()) {
    append_chunk(png, "tEXt", "parameters\0"s + image.parameters);
  }
  append_pixels(png, image);
  append_chunk(png, "IEND", "");
  return png;
}

void write_png(const Image& image, const fs::path& path) { write_file(path, encode_png(image)); }

}  // namespace linocut
