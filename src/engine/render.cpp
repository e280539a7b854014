#include "engine/render.h"

#include <future>

#include "core/fail.h"
#include "core/stopwatch.h"
#include "sampling/euler.h"
#include "sampling/noise.h"

namespace linocut {
namespace {

std::vector<float> draw_noise(const Job& job, int64_t count) {
  return job.rng == Rng::kCuda ? torch_cuda_noise(job.seed, count, job.resident_threads)
                               : torch_cpu_noise(job.seed, count);
}

std::vector<float> denoise(Context& context, const Model& model, const Job& job,
                           const LatentLayout& layout, Timings& timings) {
  Stopwatch watch;
  std::future<std::vector<float>> noise;
  if (!context.is_rehearsal()) {
    noise = std::async(std::launch::async, [&] { return draw_noise(job, layout.size()); });
  }
  std::vector<Buffer> encoded;
  encoded.reserve(job.prompts.size());
  for (const auto& tokens : job.prompts) encoded.push_back(model.encode(context, tokens));
  // Before the wait, so that the host's part of it hides behind the encoder.
  const Buffer patches =
      upload_patches(context, layout, noise.valid() ? noise.get() : std::vector<float>());
  context.synchronize();
  timings.encode_s = watch.lap();

  const std::vector<float> times = model.times(job.settings.steps);
  sample(context, *model.prepare(context, encoded, layout, times), patches, times,
         job.settings.cfg);
  timings.step_s = watch.lap() / (job.settings.steps * job.prompts.size());
  return download_patches(context, layout, patches);
}

std::vector<uint8_t> to_pixels(Context& context, const Tensor& rgb) {
  const Buffer bytes = context.make(DType::kU8, 1, rgb.rows * rgb.cols);
  const Fault fault(context);
  context.run(op::ToPixels{rgb, bytes, fault.flag()});
  std::vector<uint8_t> pixels;
  context.download(bytes, [&](const Tensor& host) {
    pixels.assign(host.row<uint8_t>(0), host.row<uint8_t>(0) + host.cols);
  });
  if (fault.raised()) {
    fail(
        "the VAE's output is not finite, so there is no picture. Its weights may be damaged: "
        "download them again.");
  }
  return pixels;
}

}  // namespace

Result render(Context& context, const Model& model, const Job& job) {
  const Stopwatch whole;
  Result result{.image = {job.settings.width, job.settings.height}};
  const LatentLayout layout = model.latent_layout({job.settings.width, job.settings.height});
  const std::vector<float> latent = denoise(context, model, job, layout, result.timings);

  const Stopwatch decoding;
  context.progress("decode", 0, 1);
  result.image.pixels = to_pixels(context, model.decode(context, latent, layout.grid));
  context.progress("decode", 1, 1);
  result.timings.decode_s = decoding.seconds();
  result.timings.image_s = whole.seconds();
  return result;
}

int64_t working_bytes(const Model& model, const Job& job) {
  Context rehearsal;
  render(rehearsal, model, job);
  return rehearsal.peak_bytes();
}

}  // namespace linocut
