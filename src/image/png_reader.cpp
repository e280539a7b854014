#include <spng.h>

#include <memory>
#include <span>

#include "core/fail.h"
#include "image/checks.h"
#include "image/decoders.h"

namespace linocut {

Decoded decode_png(std::string_view bytes, Wanted wanted) {
  const auto check = [](int code) {
    if (code != 0)
      fail("cannot be read as a PNG: {}. Check the file, or convert it to PNG.",
           spng_strerror(code));
  };
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> png(spng_ctx_new(0), spng_ctx_free);
  if (!png) throw std::bad_alloc();
  check(spng_set_png_buffer(png.get(), bytes.data(), bytes.size()));
  // Text and colour profiles are compressed too.
  check(spng_set_chunk_limits(png.get(), 64 << 20, 256 << 20));
  spng_ihdr header{};
  check(spng_get_ihdr(png.get(), &header));
  Decoded found{sized_image(header.width, header.height)};
  if (spng_exif exif{}; spng_get_exif(png.get(), &exif) == 0)
    found.exif.assign(exif.data, exif.length);
  if (wanted == Wanted::kHeader) return found;

  if (spng_iccp icc{}; spng_get_iccp(png.get(), &icc) == 0)
    found.profile.assign(icc.profile, icc.profile_len);
  Image& image = found.image;
  if (uint32_t count = 0; spng_get_text(png.get(), nullptr, &count) == 0) {
    std::vector<spng_text> texts(count);
    check(spng_get_text(png.get(), texts.data(), &count));
    for (const spng_text& text : texts) {
      if (text.keyword == std::string_view("parameters")) image.parameters = text.text;
    }
  }
  image.pixels.resize((kRgb + 1) * image.width * image.height);
  check(spng_decode_image(png.get(), image.pixels.data(), image.pixels.size(), SPNG_FMT_RGBA8,
                          SPNG_DECODE_TRNS));
  split_alpha(image);
  return found;
}

}  // namespace linocut
