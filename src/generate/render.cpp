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

// Gives the source's latent, and mixes it into the noise.
std::vector<float> start_from(const Posterior& source, std::span<const float> spread, double level,
                              std::vector<float>& noise) {
  std::vector<float> latent = source.mean;
  for (size_t i = 0; i < spread.size(); ++i) latent[i] += source.deviation[i] * spread[i];
  for (size_t i = 0; i < latent.size(); ++i) noise[i] = std::lerp(latent[i], noise[i], level);
  return latent;
}

Buffer upload_kept(Context& context, const LatentLayout& layout, std::span<const float> cells) {
  return context.upload(
      DType::kF32, layout.patches().cells(), layout.features(), [&](int64_t token, auto row) {
        layout.for_each_feature(
            token, [&](int feature, int64_t at) { row[feature] = cells[at % cells.size()]; });
      });
}

}  // namespace

Rendering denoise(Context& context, const Model& model, const Job& job, Encodings& cache,
                  int strips, int most_steps, const PreviewMap* previews) {
  Stopwatch watch;
  Rendering result;
  const LatentLayout layout = layout_of(model, job);
  Noise noise = noise_of(context, model, job.request);
  std::vector<double> levels = thinned(levels_of(model, job.request, job.settings), most_steps);
  const int coarse_steps = job.shortcut.coarse_steps;
  const LatentLayout first_layout =
      coarse_steps > 0 ? model.latent_layout(job.shortcut.coarse) : layout;
  // As in ComfyUI, a list that starts below 1 starts from less noise.
  const float first_share = job.request.sigmas.empty() ? 1 : job.request.sigmas[0];
  const auto source =
      job.canvas ? cache.posterior_of(context, model, job.canvas->image, job.canvas->digest, strips)
                 : nullptr;
  const std::vector<Reference> references = cache.references_of(context, model, job, strips);
  result.timings.pictures_s = watch.seconds();

  std::vector<float> clean;
  std::optional<CoarseStart> coarse;
  auto start = std::async(context.is_rehearsal() ? std::launch::deferred : std::launch::async, [&] {
    if (context.is_rehearsal()) return std::vector<float>();
    const bool samples = source && !source->deviation.empty();
    const std::vector<float> spread = samples ? noise.draw(layout.size()) : std::vector<float>();
    std::vector<float> first = noise.draw(layout.size());
    if (source) {
      clean = start_from(*source, spread, levels[0], first);
    } else if (first_share != 1) {
      for (float& value : first) value *= first_share;
    }
    if (coarse_steps == 0) return first;
    return coarse.emplace(first_layout.grid, layout.grid, std::move(first)).noise();
  });
  const std::vector<Buffer> encoded = cache.prompts_of(context, model, job);
  // Before the wait, so that the host's part of it hides behind the encoder.
  Buffer patches = upload_patches(context, first_layout, start.get());
  cache.keep(context, job, encoded);
  context.synchronize();
  result.timings.encode_s = watch.lap();

  const int steps = levels.size() - 1;
  int passes = 0;
  // Takes `patches` from one level to another, and gives their latent.
  const auto carry = [&](const LatentLayout& at, int from, int to) {
    const Plan plan =
        make_plan(sampler_named(job.request.sampler),
                  std::span(levels).subspan(from, to - from + 1), job.settings.cfg, job.shortcut);
    passes += std::ranges::count(plan.moves, Plan::Move::kPredict, &Plan::Move::kind);
    Predictor predictor(context, model, {encoded, at.patches(), plan.sigmas, references});
    predictor.negative_skips = job.settings.uncond_skip_layers;
    Surroundings around{from, steps, [&](const Tensor& fresh) {
                          fill_patches(context, at, noise.draw(at.size()), fresh);
                        }};
    if (source && !job.canvas->kept.empty()) {
      around.source = upload_patches(context, at, clean);
      around.kept = upload_kept(context, at, job.canvas->kept);
    }
    if (previews != nullptr) {
      around.show = [&](int step, const Tensor& estimate, const Fault& fault) {
        context.preview(previews->show(context, estimate, at.patches(), fault), step, steps);
      };
    }
    const Buffer last = follow(context, plan, predictor, std::move(patches), around);
    result.timings.step_s = watch.seconds() / passes;
    return download_patches(context, at, last);
  };
  if (coarse_steps > 0) {
    std::vector<float> latent = carry(first_layout, 0, coarse_steps);
    if (double& sigma = levels[coarse_steps]; coarse) {
      latent = coarse->enlarged(latent, sigma, sigma / first_share);
      sigma = coarse->raised(sigma);
    }
    patches = upload_patches(context, layout, latent);
  }
  result.latent = carry(layout, coarse_steps, steps);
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

Rendering render(Context& context, const Model& model, const Job& job, Encodings& cache, int strips,
                 const PreviewMap* previews) {
  const Stopwatch whole;
  Rendering result = denoise(context, model, job, cache, strips, INT_MAX, previews);
  const Stopwatch decoding;
  result.image =
      decode(context, model, result.latent, {job.settings.width, job.settings.height}, strips);
  result.strips = strips;
  result.timings.decode_s = decoding.seconds();
  if (job.canvas && !context.is_rehearsal()) result.image = job.canvas->finish(result.image);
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
  Encodings fresh;
  const std::vector<Reference> references = fresh.references_of(context, model, job, 1);
  const Buffer encoded = fresh.prompt_of(context, model, job, job.prompts[0]);
  const Predictor predictor(context, model, {{&encoded, 1}, layout.patches(), levels, references});
  const std::vector<float> noise = context.is_rehearsal()
                                       ? std::vector<float>()
                                       : noise_of(context, model, job.request).draw(layout.size());
  Vectors velocities;
  for (const int step : std::set{0, steps / 2, steps - 1}) {
    const float share = 1 - levels[step] / (job.canvas ? 1 : levels[0]);
    std::vector<float> point = noise;
    for (size_t i = 0; i < point.size(); ++i) point[i] += share * (latent[i] - point[i]);
    velocities.push_back(predict_one(context, predictor, layout, point, step));
  }
  return velocities;
}

}  // namespace linocut
