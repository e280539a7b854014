#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/fail.h"
#include "image/checks.h"
#include "image/decoders.h"

namespace linocut {

Decoded decode_webp(std::string_view bytes, Wanted wanted) {
  const auto require = [](bool sound) {
    if (!sound)
      fail(
          "cannot be read as a WebP: it is damaged or cut short. Check the file, or convert it to "
          "PNG.");
  };
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> webp(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  require(webp != nullptr);
  const auto chunk = [&](const char* name) {
    WebPChunkIterator at;
    if (WebPDemuxGetChunk(webp.get(), name, 1, &at) == 0) return std::string();
    return std::string(reinterpret_cast<const char*>(at.chunk.bytes), at.chunk.size);
  };
  if ((WebPDemuxGetI(webp.get(), WEBP_FF_FORMAT_FLAGS) & ANIMATION_FLAG) != 0)
    fail("is an animation. Save one of its frames.");
  Decoded found{sized_image(WebPDemuxGetI(webp.get(), WEBP_FF_CANVAS_WIDTH),
                            WebPDemuxGetI(webp.get(), WEBP_FF_CANVAS_HEIGHT)),
                chunk("EXIF"), chunk("ICCP")};
  // Some writers keep the label that JPEG gives it.
  if (found.exif.starts_with("Exif")) found.exif.erase(0, 6);
  if (wanted == Wanted::kHeader) return found;

  Image& image = found.image;
  const size_t row_bytes = (kRgb + 1) * image.width;
  image.pixels.resize(row_bytes * image.height);
  require(WebPDecodeRGBAInto(data.bytes, data.size, image.pixels.data(), image.pixels.size(),
                             row_bytes) != nullptr);
  split_alpha(image);
  return found;
}

}  // namespace linocut
