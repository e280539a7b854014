#include "image/colours.h"

#include <lcms2.h>

#include <algorithm>
#include <memory>

#include "core/parallel.h"
#include "image/checks.h"

namespace linocut {
namespace {

using Transform = std::unique_ptr<void, void (*)(cmsHTRANSFORM)>;

Transform to_srgb(const std::string& profile, cmsUInt32Number format) {
  using Profile = std::unique_ptr<void, cmsBool (*)(cmsHPROFILE)>;
  const Profile from(cmsOpenProfileFromMem(profile.data(), profile.size()), cmsCloseProfile);
  const Profile to(cmsCreate_sRGBProfile(), cmsCloseProfile);
  return {from && to
              ? cmsCreateTransform(from.get(), format, to.get(), TYPE_RGB_8, INTENT_PERCEPTUAL, 0)
              : nullptr,
          cmsDeleteTransform};
}

// sRGB's many profiles differ by a level here and there, which must not change kept pixels.
bool changes_colours(const Transform& transform) {
  constexpr uint8_t kProbes[] = {200, 60, 60, 60, 200, 60, 60, 60, 200, 40, 40, 40, 160, 160, 160};
  uint8_t found[sizeof kProbes];
  cmsDoTransform(transform.get(), kProbes, found, sizeof kProbes / kRgb);
  return !std::ranges::equal(kProbes, found, [](int a, int b) { return std::abs(a - b) <= 1; });
}

}  // namespace

void convert_to_srgb(Decoded& found) {
  const bool inked = !found.inks.empty();
  if (!inked && found.profile.empty()) return;
  const Transform transform = to_srgb(found.profile, inked ? TYPE_CMYK_8_REV : TYPE_RGB_8);
  if (!inked && !(transform && changes_colours(transform))) return;
  Image& image = found.image;
  const size_t width = image.width;
  image.pixels.resize(kRgb * width * image.height);
  parallel_for(image.height, worker_count(), [&](int64_t y, int /*worker*/) {
    uint8_t* to = &image.pixels[kRgb * width * y];
    const uint8_t* from = inked ? &found.inks[4 * width * y] : to;
    if (transform) return cmsDoTransform(transform.get(), from, to, width);
    for (size_t i = 0; i < kRgb * width; ++i)
      to[i] = over_255(from[i / kRgb * 4 + i % kRgb] * from[i / kRgb * 4 + 3]);
  });
}

}  // namespace linocut
