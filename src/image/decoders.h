#pragma once

#include <string>
#include <string_view>

#include "linocut/image.h"

namespace linocut {

// A file's picture, before it is turned upright or its colours are converted.
struct Decoded {
  Image image;                // only its size, unless pixels were asked for
  std::string exif;           // from the TIFF header on
  std::string profile;        // ICC
  std::vector<uint8_t> inks;  // in place of the pixels: CMYK, where 255 is no ink
};

enum class Wanted : uint8_t { kHeader, kPixels };

// Each throws an Error with the cause alone.
Decoded decode_png(std::string_view bytes, Wanted wanted);
Decoded decode_jpeg(std::string_view bytes, Wanted wanted);
Decoded decode_webp(std::string_view bytes, Wanted wanted);

// Refuses a size that would fill the memory, which a small file can declare.
Image sized_image(int64_t width, int64_t height);
// From pixels that hold RGBA.
void split_alpha(Image& image);

}  // namespace linocut
