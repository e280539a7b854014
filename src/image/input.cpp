#include "image/input.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "core/fail.h"
#include "core/file.h"
#include "core/parallel.h"
#include "hash/digest.h"
#include "image/checks.h"
#include "image/colours.h"

namespace linocut {
namespace {

constexpr int64_t kMostPixels = 1 << 27;
constexpr int64_t kMostFileBytes = 1 << 30;

Decoded decode_any(std::string_view bytes, Wanted wanted) {
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes, wanted);
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes, wanted);
  if (bytes.starts_with("RIFF") && bytes.substr(0, 12).ends_with("WEBP"))
    return decode_webp(bytes, wanted);
  fail("is not a PNG, JPEG or WebP picture. Convert it to one of those.");
}

Decoded decode_input(const Input& input, Wanted wanted, decltype(decode_any) decode = decode_any) {
  const Input whole = held(input);
  try {
    if (!whole.pixels) return decode(whole.bytes ? *whole.bytes : std::string_view(), wanted);
    const Image& given = *whole.pixels;
    Decoded found{sized_image(given.width, given.height)};
    check_image(given);
    if (wanted == Wanted::kPixels) found.image = given;
    return found;
  } catch (const Error& error) {
    fail_for(input, error.what());
  }
}

// How the upright picture is read from the stored one.
struct Orientation {
  bool transposed = false, mirrored = false, flipped = false;

  explicit Orientation(const std::string& tiff) {
    const std::string bytes = std::string("Exif\0\0", 6) + tiff;
    const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
        exif_data_new_from_data(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()),
        exif_data_unref);
    if (!exif) throw std::bad_alloc();
    const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (entry == nullptr || entry->size < 2) return;
    const ExifByteOrder order = exif_data_get_byte_order(exif.get());
    const int64_t code =
        entry->size < 4 ? exif_get_short(entry->data, order) : exif_get_long(entry->data, order);
    transposed = code >= 5 && code <= 8;
    mirrored = code == 2 || code == 3 || code == 7 || code == 8;
    flipped = code == 3 || code == 4 || code == 6 || code == 7;
  }

  Grid size_of(const Image& stored) const {
    return transposed ? Grid{stored.height, stored.width} : Grid{stored.width, stored.height};
  }

  template <int kChannels>
  void turn(const Image& stored, std::vector<uint8_t>& plane) const {
    constexpr int kBand =
        32;  // rows that are written together, so that reading down a column stays in the cache
    if (plane.empty() || !(transposed || mirrored || flipped)) return;
    const Grid size = size_of(stored);
    std::vector<uint8_t> upright(plane.size());
    parallel_for(ceil_div(size.height, kBand), worker_count(), [&](int64_t band, int /*worker*/) {
      for (int64_t x = 0; x < size.width; ++x) {
        for (int64_t y = band * kBand; y < std::min<int64_t>((band + 1) * kBand, size.height);
             ++y) {
          const auto [col, row] = transposed ? std::pair(y, x) : std::pair(x, y);
          const int64_t from = (flipped ? stored.height - 1 - row : row) * stored.width +
                               (mirrored ? stored.width - 1 - col : col);
          std::copy_n(&plane[from * kChannels], kChannels,
                      &upright[(y * size.width + x) * kChannels]);
        }
      }
    });
    plane = std::move(upright);
  }
};

}  // namespace

Image sized_image(int64_t width, int64_t height) {
  if (width * height > kMostPixels)
    fail("is {}x{}, and an image may have at most {} pixels. Crop it or scale it down.", width,
         height, kMostPixels);
  return {static_cast<int>(width), static_cast<int>(height)};
}

void split_alpha(Image& image) {
  const size_t count = image.pixels.size() / (kRgb + 1);
  image.alpha.resize(count);
  uint8_t* samples = image.pixels.data();
  for (size_t i = 0; i < count; ++i) {
    image.alpha[i] = samples[(kRgb + 1) * i + kRgb];
    for (size_t c = 0; c < kRgb; ++c) samples[kRgb * i + c] = samples[(kRgb + 1) * i + c];
  }
  image.pixels.resize(kRgb * count);
}

void fail_for(const Input& input, std::string_view cause) {
  throw BadPicture(fmt::format("{}: {}", input.name.empty() ? "a picture" : input.name, cause));
}

Input held(Input input) {
  if (input.is_file())
    input.bytes = std::make_shared<std::string>(read_file(input.name, kMostFileBytes));
  return input;
}

Grid size_of(const Input& input) {
  const Decoded header = decode_input(input, Wanted::kHeader);
  return Orientation(header.exif).size_of(header.image);
}

std::string digest_of(const Image& image) {
  return fmt::format(" {}x{} {}", image.width, image.height,
                     to_hex(xxh3_of(std::as_bytes(std::span(image.pixels)),
                                    xxh3_of(std::as_bytes(std::span(image.alpha)), 0))));
}

std::string digest_of(const Input& input) {
  if (input.empty()) return "";
  if (!input.pixels) return xxh3_of(*held(input).bytes);
  return digest_of(*input.pixels) + xxh3_of(input.pixels->parameters);
}

static Image without_idle_alpha(Image image) {
  if (std::ranges::all_of(image.alpha, [](uint8_t alpha) { return alpha == UINT8_MAX; }))
    image.alpha = {};
  return image;
}

Image read_image(const Input& input) {
  Decoded found = decode_input(input, Wanted::kPixels);
  convert_to_srgb(found);
  Image image = without_idle_alpha(std::move(found.image));
  const Orientation orientation(found.exif);
  orientation.turn<kRgb>(image, image.pixels);
  orientation.turn<1>(image, image.alpha);
  if (orientation.transposed) std::swap(image.width, image.height);
  return image;
}

Image read_png(const fs::path& path) {
  return without_idle_alpha(decode_input({path}, Wanted::kPixels, decode_png).image);
}

}  // namespace linocut
