#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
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

// A picture that a request brings: a PNG, JPEG or WebP file, such a file's bytes, or pixels.
struct Input {
  std::string name;  // the file, or with one of the others, what messages call it
  std::shared_ptr<const std::string> bytes;
  std::shared_ptr<const Image> pixels;

  bool empty() const { return name.empty() && !bytes && !pixels; }
  bool is_file() const { return !empty() && !bytes && !pixels; }
};

// Upright and in sRGB, with no alpha if all is opaque. It may have up to 2^27 pixels.
Image read_image(const Input& input);

// Any PNG of up to 2^27 pixels, as its stored colours, with no alpha if all is opaque. Gamma is
// ignored, and a 16-bit sample gives its high byte.
Image read_png(const std::filesystem::path& path);

std::string encode_png(const Image& image);
// The file appears whole or not at all, and replaces one of the same name.
void write_png(const Image& image, const std::filesystem::path& path);

}  // namespace linocut
