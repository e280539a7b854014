#include <spng.h>

#include <algorithm>
#include <memory>
#include <new>
#include <vector>

#include "core/fail.h"
#include "core/file.h"
#include "image/checks.h"
#include "linocut/image.h"

namespace linocut {

Image read_png(const fs::path& path) {
  // A small file can declare an image that would fill the memory.
  constexpr uint64_t kMaxPixels = uint64_t{1} << 26;
  const auto check = [&path](int code) {
    if (code == 0) return;
    fail("{}: cannot be read as a PNG: {}. Check the file, or convert it to PNG.", path.string(),
         spng_strerror(code));
  };
  const std::string bytes = read_file(path);
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> png(spng_ctx_new(0), spng_ctx_free);
  if (!png) throw std::bad_alloc();
  check(spng_set_png_buffer(png.get(), bytes.data(), bytes.size()));
  // Text and colour profiles are compressed too.
  check(spng_set_chunk_limits(png.get(), 64 << 20, 256 << 20));
  spng_ihdr header{};
  check(spng_get_ihdr(png.get(), &header));
  if (uint64_t{header.width} * header.height > kMaxPixels) {
    fail("{}: is {}x{}, and an image may have at most {} pixels. Crop it or scale it down.",
         path.string(), header.width, header.height, kMaxPixels);
  }
  const size_t count = size_t{header.width} * header.height;
  Image image{.width = static_cast<int>(header.width),
              .height = static_cast<int>(header.height),
              .pixels = std::vector<uint8_t>((kRgb + 1) * count),
              .alpha = std::vector<uint8_t>(count)};
  uint8_t* samples = image.pixels.data();
  check(
      spng_decode_image(png.get(), samples, image.pixels.size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  for (size_t i = 0; i < count; ++i) {
    image.alpha[i] = samples[(kRgb + 1) * i + kRgb];
    for (size_t c = 0; c < kRgb; ++c) samples[kRgb * i + c] = samples[(kRgb + 1) * i + c];
  }
  image.pixels.resize(kRgb * count);
  if (std::ranges::min(image.alpha) == UINT8_MAX) image.alpha = {};
  return image;
}

}  // namespace linocut
