#include "sampling/patches.h"

namespace linocut {

void fill_patches(Context& context, const LatentLayout& layout, std::span<const float> latent,
                  const Tensor& patches) {
  context.fill(patches, [&](int64_t token, auto row) {
    layout.for_each_feature(token, [&](int feature, int64_t at) { row[feature] = latent[at]; });
  });
}

Buffer upload_patches(Context& context, const LatentLayout& layout, std::span<const float> latent) {
  Buffer patches = context.make(DType::kF32, layout.patches().cells(), layout.features());
  fill_patches(context, layout, latent, patches);
  return patches;
}

std::vector<float> download_patches(Context& context, const LatentLayout& layout,
                                    const Tensor& patches) {
  std::vector<float> latent;
  context.download(patches, [&](const Tensor& host) {
    latent.resize(layout.size());
    for (int64_t token = 0; token < host.rows; ++token) {
      const float* row = host.row<float>(token);
      layout.for_each_feature(token, [&](int feature, int64_t at) { latent[at] = row[feature]; });
    }
  });
  return latent;
}

std::vector<uint8_t> to_bytes(Context& context, const Tensor& channels, const Fault& fault,
                              bool truncate) {
  const Buffer bytes = context.make(DType::kU8, 1, channels.rows * channels.cols);
  context.run(op::ToPixels{channels, bytes, fault.flag(), truncate});
  std::vector<uint8_t> pixels;
  context.download(bytes, [&](const Tensor& host) {
    pixels.assign(host.row<uint8_t>(0), host.row<uint8_t>(0) + host.cols);
  });
  return pixels;
}

}  // namespace linocut
