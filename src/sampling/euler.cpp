#include "sampling/euler.h"

#include "core/fail.h"

namespace linocut {

Buffer upload_patches(Context& context, const LatentLayout& layout, std::span<const float> latent) {
  return context.upload(
      DType::kF32, layout.patches().cells(), layout.features(), [&](int64_t token, auto row) {
        layout.for_each_feature(token, [&](int feature, int64_t at) { row[feature] = latent[at]; });
      });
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

void sample(Context& context, const Denoiser& denoiser, const Tensor& patches,
            std::span<const float> times, float guidance) {
  const auto make_velocity = [&] { return context.make(DType::kF32, patches.rows, patches.cols); };
  const Buffer positive = make_velocity();
  const Buffer negative = guidance > 1 ? make_velocity() : Buffer();
  const Fault fault(context);
  const int steps = times.size() - 1;
  context.progress("denoise", 0, steps);
  for (int step = 0; step < steps; ++step) {
    denoiser.predict(context, step, 0, patches, positive);
    if (!negative.empty()) denoiser.predict(context, step, 1, patches, negative);
    context.run(op::EulerStep{patches, positive, negative, guidance, times[step + 1] - times[step],
                              fault.flag()});
    if (fault.raised()) {
      fail(
          "the latent is not finite after step {} of {}, so there is no picture. The weights may "
          "be damaged: download or quantize them again{}.",
          step + 1, steps, guidance > 1 ? ", or lower --cfg" : "");
    }
    context.progress("denoise", step + 1, steps);
    // Every step takes the same memory.
    if (context.is_rehearsal()) break;
  }
}

}  // namespace linocut
