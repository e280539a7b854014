#include "generate/render.h"

#include <future>
#include <set>

#include "core/distance.h"
#include "core/fail.h"
#include "core/stopwatch.h"
#include "sampling/noise.h"
#include "sampling/patches.h"

namespace linocut {
namespace {

LatentLayout layout_of(const Model& model, const Job& job) {
  return model.latent_layout({job.settings.width, job.settings.height});
}

Noise noise_of(const Context& context, const Model& model, const Request& request) {
  if (request.rng == Rng::kCpu || context.is_rehearsal()) return {request.seed, model.noise};
  return {request.seed, model.noise, context.device().resident_threads};
}

std::vector<double> thinned(std::vector<double> levels, int most_steps) {
  const int all = levels.size() - 1;
  if (all <= most_steps) return levels;
  for (int i = 0; i < most_steps; ++i) levels[i] = levels[i * (all - 1) / (most_steps - 1)];
  levels.erase(levels.begin() + most_steps, levels.end() - 1);
  return levels;
}

}  // namespace

Rendering denoise(Context& context, const Model& model, const Job& job, PromptCache& cache,
                  int most_steps, const PreviewMap* previews) {
  Stopwatch watch;
  Rendering result;
  const LatentLayout layout = layout_of(model, job);
  Noise noise = noise_of(context, model, job.request);
  auto start = std::async(context.is_rehearsal() ? std::launch::deferred : std::launch::async, [&] {
    std::vector<float> first =
        context.is_rehearsal() ? std::vector<float>() : noise.draw(layout.size());
    // As in ComfyUI, a list that starts below 1 starts from less noise.
    if (!job.request.sigmas.empty()) {
      for (float& value : first) value *= job.request.sigmas[0];
    }
    return first;
  });
  std::vector<Buffer> encoded;
  encoded.reserve(job.prompts.size());
  for (const Prompt& prompt : job.prompts) encoded.push_back(cache.encode(context, model, prompt));
  // Before the wait, so that the host's part of it hides behind the encoder.
  Buffer patches = upload_patches(context, layout, start.get());
  for (size_t i = 0; i < encoded.size(); ++i) cache.keep(context, job.prompts[i], encoded[i]);
  context.synchronize();
  result.timings.encode_s = watch.lap();

  const Plan plan =
      make_plan(sampler_named(job.request.sampler),
                thinned(levels_of(model, job.request, job.settings), most_steps), job.settings.cfg);
  Predictor predictor(context, model, {encoded, layout.patches(), plan.sigmas});
  predictor.negative_skips = job.settings.uncond_skip_layers;
  Surroundings around{
      [&](const Tensor& to) { fill_patches(context, layout, noise.draw(layout.size()), to); }};
  if (previews != nullptr) {
    around.show = [&](int step, const Tensor& clean, const Fault& fault) {
      context.preview(previews->show(context, clean, layout.patches(), fault), step, plan.steps);
    };
  }
  patches = follow(context, plan, predictor, std::move(patches), around);
  result.timings.step_s =
      watch.lap() / std::ranges::count(plan.moves, Plan::Move::kPredict, &Plan::Move::kind);
  result.latent = download_patches(context, layout, patches);
  return result;
}

Image decode(Context& context, const Model& model, std::span<const float> latent, Grid image,
             int strips) {
  context.progress("decode", 0, 1);
  const Buffer colours =
      model.the<Autoencoder>().decode(context, latent, model.latent_layout(image).grid, strips);
  const Fault fault(context);
  Image result{image.width, image.height,
               to_bytes(context, colours.slice_cols(0, 3), fault, model.truncates_pixels)};
  if (colours.cols > 3)
    result.alpha = to_bytes(context, colours.slice_cols(3, 1), fault, model.truncates_pixels);
  if (fault.raised()) {
    fail(
        "the VAE's output is not finite, so there is no picture. Its weights may be damaged: "
        "download them again.");
  }
  context.progress("decode", 1, 1);
  return result;
}

Rendering render(Context& context, const Model& model, const Job& job, PromptCache& cache,
                 int strips, const PreviewMap* previews) {
  const Stopwatch whole;
  Rendering result = denoise(context, model, job, cache, INT_MAX, previews);
  const Stopwatch decoding;
  result.image =
      decode(context, model, result.latent, {job.settings.width, job.settings.height}, strips);
  result.strips = strips;
  result.timings.decode_s = decoding.seconds();
  result.timings.image_s = whole.seconds();
  return result;
}

std::vector<float> predict_one(Context& context, const Predictor& predictor,
                               const LatentLayout& layout, std::span<const float> latent,
                               int sigma) {
  const Buffer patches = upload_patches(context, layout, latent);
  const Buffer velocity = context.make(DType::kF32, patches.rows, patches.cols);
  predictor.predict(context, {{}, sigma}, patches, velocity);
  return download_patches(context, layout, velocity);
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
  const std::vector<double> levels = levels_of(model, job.request, job.settings);
  const int steps = levels.size() - 1;
  const Buffer encoded = model.encode(context, job.prompts[0].tokens);
  const Predictor predictor(context, model, {{&encoded, 1}, layout.patches(), levels});
  const std::vector<float> noise = context.is_rehearsal()
                                       ? std::vector<float>()
                                       : noise_of(context, model, job.request).draw(layout.size());
  Vectors velocities;
  for (const int step : std::set{0, steps / 2, steps - 1}) {
    const float share = 1 - levels[step] / levels[0];
    std::vector<float> point = noise;
    for (size_t i = 0; i < point.size(); ++i) point[i] += share * (latent[i] - point[i]);
    velocities.push_back(predict_one(context, predictor, layout, point, step));
  }
  return velocities;
}

}  // namespace linocut
