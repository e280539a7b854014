#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace linocut {

struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;  // [height, width, RGB]
  std::string parameters;       // the prompt and settings, in UTF-8
  std::vector<uint8_t> alpha;   // [height, width], or empty
};

// Any PNG of up to 2^26 pixels, as its stored colours, with no alpha if all is opaque. Gamma and
// text are ignored, and a 16-bit sample gives its high byte.
Image read_png(const std::filesystem::path& path);

std::string encode_png(const Image& image);
// The file appears whole or not at all, and replaces one of the same name.
void write_png(const Image& image, const std::filesystem::path& path);

}  // namespace linocut
