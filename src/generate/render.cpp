#include "generate/render.h"

#include <future>
#include <set>

#include "core/distance.h"
#include "core/fail.h"
#include "core/stopwatch.h"
#include "sampling/loop.h"
#include "sampling/noise.h"

namespace linocut {
namespace {

LatentLayout layout_of(const Model& model, const Job& job) {
  return model.latent_layout({job.settings.width, job.settings.height});
}

std::vector<float> draw_noise(const Context& context, const Model& model, const Job& job) {
  if (context.is_rehearsal()) return {};
  const int64_t count = layout_of(model, job).size();
  return job.request.rng == Rng::kCuda
             ? torch_cuda_noise(job.request.seed, count, context.device().resident_threads,
                                model.noise)
             : torch_cpu_noise(job.request.seed, count, model.noise);
}

std::vector<double> levels_of(const Model& model, const Job& job, int most_steps) {
  std::vector<double> levels =
      model.sigmas(job.settings.steps, model.shift.factor(layout_of(model, job).grid.cells()));
  const int all = levels.size() - 1;
  if (all <= most_steps) return levels;
  for (int i = 0; i < most_steps; ++i) levels[i] = levels[i * (all - 1) / (most_steps - 1)];
  levels.erase(levels.begin() + most_steps, levels.end() - 1);
  return levels;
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
  auto noise = std::async(context.is_rehearsal() ? std::launch::deferred : std::launch::async,
                          [&] { return draw_noise(context, model, job); });
  std::vector<Buffer> encoded;
  encoded.reserve(job.prompts.size());
  for (const auto& tokens : job.prompts) encoded.push_back(cache.encode(context, model, tokens));
  // Before the wait, so that the host's part of it hides behind the encoder.
  Buffer patches = upload_patches(context, layout, noise.get());
  for (size_t i = 0; i < encoded.size(); ++i) cache.keep(context, job.prompts[i], encoded[i]);
  context.synchronize();
  result.timings.encode_s = watch.lap();

  const Plan plan = make_plan(samplers()[0], levels_of(model, job, most_steps), job.settings.cfg);
  Predictor predictor(context, model, {encoded, layout.patches(), plan.sigmas});
  predictor.negative_skips = job.settings.uncond_skip_layers;
  patches = follow(context, plan, predictor, std::move(patches));
  result.timings.step_s =
      watch.lap() / std::ranges::count(plan.moves, Plan::Move::kPredict, &Plan::Move::kind);
  result.latent = download_patches(context, layout, patches);
  return result;
}

Rendering render(Context& context, const Model& model, const Job& job, PromptCache& cache,
                 int strips) {
  const Stopwatch whole;
  Rendering result = denoise(context, model, job, cache);
  const Stopwatch decoding;
  context.progress("decode", 0, 1);
  const Buffer colours =
      model.the<Autoencoder>().decode(context, result.latent, layout_of(model, job).grid, strips);
  result.strips = strips;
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
  const std::vector<double> levels = levels_of(model, job, INT_MAX);
  const int steps = levels.size() - 1;
  const Buffer encoded = model.encode(context, job.prompts[0]);
  const Predictor predictor(context, model, {{&encoded, 1}, layout.patches(), levels});
  const std::vector<float> noise = draw_noise(context, model, job);
  Vectors velocities;
  for (const int step : std::set{0, steps / 2, steps - 1}) {
    const float share = 1 - levels[step] / levels[0];
    std::vector<float> point = noise;
    for (size_t i = 0; i < point.size(); ++i) point[i] += share * (latent[i] - point[i]);
    const Buffer patches = upload_patches(context, layout, point);
    const Buffer velocity = context.make(DType::kF32, patches.rows, patches.cols);
    predictor.predict(context, {{}, step}, patches, velocity);
    velocities.push_back(download_patches(context, layout, velocity));
  }
  return velocities;
}

}  // namespace linocut
