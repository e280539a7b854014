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
};

// The file appears whole or not at all, and replaces one of the same name.
void write_png(const Image& image, const std::filesystem::path& path);

}  // namespace linocut
