#include "engine/render.h"

#include <future>
#include <set>

#include "core/distance.h"
#include "core/fail.h"
#include "core/stopwatch.h"
#include "sampling/euler.h"
#include "sampling/noise.h"

namespace linocut {
namespace {

std::vector<float> draw_noise(const Job& job, const LatentLayout& layout) {
  return job.rng == Rng::kCuda
             ? torch_cuda_noise(job.seed, layout.size(), job.resident_threads, layout.noise)
             : torch_cpu_noise(job.seed, layout.size(), layout.noise);
}

LatentLayout layout_of(const Model& model, const Job& job) {
  return model.latent_layout({job.settings.width, job.settings.height});
}

Schedule schedule_of(const Model& model, const Job& job) {
  return {model.times(job.settings.steps, layout_of(model, job)), job.settings.uncond_skip_layers};
}

Schedule thinned(Schedule schedule, int steps) {
  const int all = schedule.steps();
  if (all <= steps) return schedule;
  for (int i = 0; i < steps; ++i) schedule.times[i] = schedule.times[i * (all - 1) / (steps - 1)];
  schedule.times.erase(schedule.times.begin() + steps, schedule.times.end() - 1);
  return schedule;
}

std::vector<uint8_t> to_bytes(Context& context, const Tensor& channels, bool truncate) {
  const Buffer bytes = context.make(DType::kU8, 1, channels.rows * channels.cols);
  const Fault fault(context);
  context.run(op::ToPixels{channels, bytes, fault.flag(), truncate});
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

Rendering denoise(Context& context, const Model& model, const Job& job, PromptCache& cache,
                  int most_steps) {
  Stopwatch watch;
  Rendering result;
  const LatentLayout layout = layout_of(model, job);
  std::future<std::vector<float>> noise;
  if (!context.is_rehearsal()) {
    noise = std::async(std::launch::async, [&] { return draw_noise(job, layout); });
  }
  std::vector<Buffer> encoded;
  encoded.reserve(job.prompts.size());
  for (const auto& tokens : job.prompts) encoded.push_back(cache.encode(context, model, tokens));
  // Before the wait, so that the host's part of it hides behind the encoder.
  const Buffer patches =
      upload_patches(context, layout, noise.valid() ? noise.get() : std::vector<float>());
  for (size_t i = 0; i < encoded.size(); ++i) cache.keep(context, job.prompts[i], encoded[i]);
  context.synchronize();
  result.timings.encode_s = watch.lap();

  const Schedule schedule = thinned(schedule_of(model, job), most_steps);
  sample(context, *model.prepare(context, encoded, layout, schedule), patches, schedule.times,
         job.settings.cfg);
  result.timings.step_s = watch.lap() / (schedule.steps() * job.prompts.size());
  result.latent = download_patches(context, layout, patches);
  return result;
}

Rendering render(Context& context, const Model& model, const Job& job, PromptCache& cache) {
  const Stopwatch whole;
  Rendering result = denoise(context, model, job, cache);
  const Stopwatch decoding;
  context.progress("decode", 0, 1);
  const Buffer colours =
      model.decode(context, result.latent, layout_of(model, job).grid, job.strips);
  result.strips = job.strips;
  result.image = {job.settings.width, job.settings.height,
                  to_bytes(context, colours.slice_cols(0, 3), job.truncates_pixels)};
  if (colours.cols > 3) {
    result.image.alpha = to_bytes(context, colours.slice_cols(3, 1), job.truncates_pixels);
  }
  context.progress("decode", 1, 1);
  result.timings.decode_s = decoding.seconds();
  result.timings.image_s = whole.seconds();
  return result;
}

double mean_error(const Vectors& found, const Vectors& exact) {
  double mean = 0;
  for (size_t i = 0; i < exact.size(); ++i)
    mean += squared_error_share(found[i], exact[i]) / exact.size();
  return std::sqrt(mean);
}

Vectors predict_along(Context& context, const Model& model, const Job& job,
                      std::span<const float> latent) {
  const LatentLayout layout = layout_of(model, job);
  const Schedule schedule = schedule_of(model, job);
  const std::vector<float>& times = schedule.times;
  const Buffer encoded = model.encode(context, job.prompts[0]);
  const auto denoiser = model.prepare(context, {&encoded, 1}, layout, schedule);
  const auto noise = context.is_rehearsal() ? std::vector<float>() : draw_noise(job, layout);
  Vectors velocities;
  for (const int step : std::set{0, schedule.steps() / 2, schedule.steps() - 1}) {
    const float share = (times[step] - times.front()) / (times.back() - times.front());
    std::vector<float> point = noise;
    for (size_t i = 0; i < point.size(); ++i) point[i] += share * (latent[i] - point[i]);
    const Buffer patches = upload_patches(context, layout, point);
    const Buffer velocity = context.make(DType::kF32, patches.rows, patches.cols);
    denoiser->predict(context, step, 0, patches, velocity);
    velocities.push_back(download_patches(context, layout, velocity));
  }
  return velocities;
}

}  // namespace linocut
