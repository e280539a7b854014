#pragma once

#include "models/model.h"

namespace linocut {

// Between a latent of [channels, height, width] on the host and FP32 patches on the device.
void fill_patches(Context& context, const LatentLayout& layout, std::span<const float> latent,
                  const Tensor& patches);
Buffer upload_patches(Context& context, const LatentLayout& layout, std::span<const float> latent);
std::vector<float> download_patches(Context& context, const LatentLayout& layout,
                                    const Tensor& patches);

// From FP32 in [-1, 1], row after row.
std::vector<uint8_t> to_bytes(Context& context, const Tensor& channels, const Fault& fault,
                              bool truncate = false);

}  // namespace linocut
