// jpeglib.h needs FILE.
#include <cstdio>
//
#include <jerror.h>
#include <jpeglib.h>

#include <algorithm>
#include <memory>

#include "core/fail.h"
#include "image/decoders.h"

namespace linocut {
namespace {

// Each is a pass over the whole picture, and cameras write about ten.
constexpr int kMostScans = 200;

[[noreturn]] void fail_as_jpeg(j_common_ptr jpeg) {
  char cause[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, cause);
  fail("cannot be read as a JPEG: {}. Check the file, or convert it to PNG.", cause);
}

// The library would go on past lost data, and paint it grey. Its other warnings spoil no pixel.
void judge_warning(j_common_ptr jpeg, int /*level*/) {
  constexpr int kLosses[] = {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC};
  if (std::ranges::contains(kLosses, jpeg->err->msg_code)) fail_as_jpeg(jpeg);
}

void limit_scans(j_common_ptr jpeg) {
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMostScans)
    fail("has more than {} scans. Save it again as a plain JPEG.", kMostScans);
}

}  // namespace

Decoded decode_jpeg(std::string_view bytes, Wanted wanted) {
  constexpr int kExifMarker = JPEG_APP0 + 1;
  constexpr int kProfileMarker = JPEG_APP0 + 2;
  constexpr std::string_view kExif("Exif\0\0", 6);
  jpeg_error_mgr errors;
  jpeg_progress_mgr progress{limit_scans};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors)};
  errors.error_exit = fail_as_jpeg;
  errors.emit_message = judge_warning;
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  for (const int marker : {kExifMarker, kProfileMarker}) jpeg_save_markers(&jpeg, marker, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  Decoded found{sized_image(jpeg.image_width, jpeg.image_height)};
  for (auto* marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (found.exif.empty() && data.starts_with(kExif)) found.exif = data.substr(kExif.size());
  }
  if (wanted == Wanted::kHeader) return found;

  JOCTET* profile = nullptr;
  if (unsigned length = 0; jpeg_read_icc_profile(&jpeg, &profile, &length) != 0) {
    const std::unique_ptr<JOCTET, void (*)(void*)> held(profile, std::free);
    found.profile.assign(reinterpret_cast<const char*>(profile), length);
  }
  const bool inked = jpeg.out_color_space == JCS_CMYK;
  if (!inked) jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  const size_t row_bytes = size_t{jpeg.output_width} * jpeg.output_components;
  std::vector<uint8_t>& samples = inked ? found.inks : found.image.pixels;
  samples.resize(row_bytes * jpeg.output_height);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = &samples[jpeg.output_scanline * row_bytes];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  return found;
}

}  // namespace linocut
