#pragma once

#include "models/model.h"

namespace linocut {

// Between a latent of [channels, height, width] on the host and FP32 patches on the device.
Buffer upload_patches(Context& context, const LatentLayout& layout, std::span<const float> latent);
std::vector<float> download_patches(Context& context, const LatentLayout& layout,
                                    const Tensor& patches);

// Carries the patches from the first time to the last. With a guidance scale above 1, the
// denoiser's second prompt is the negative one.
void sample(Context& context, const Denoiser& denoiser, const Tensor& patches,
            std::span<const float> times, float guidance);

}  // namespace linocut
