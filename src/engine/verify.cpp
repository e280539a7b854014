#include "linocut/verify.h"

#include <cmath>

#include "core/distance.h"
#include "core/fail.h"
#include "engine/job.h"
#include "engine/probe.h"
#include "engine/prompts.h"
#include "linocut/compare.h"

namespace linocut {
namespace {

// The most that a checkpoint's velocity may differ from the dense model's, as a share of it.
// docs/verification.md says where these come from.
double velocity_budget(Scheme scheme) {
  switch (scheme) {
    case Scheme::kNone:
      return 0.02;
    case Scheme::kInt8:
      return 0.10;
    case Scheme::kNvfp4:
      return 0.40;
    default:
      return 0.20;
  }
}

// LPIPS, whose weights are sought only once it is needed.
class Perception {
 public:
  Perception(fs::path weights, Observer& observer)
      : weights_(std::move(weights)), observer_(observer) {}

  std::optional<double> distance(const Image& a, const Image& b) {
    if (a.pixels == b.pixels) return 0;
    if (!why_not_.empty()) return {};
    try {
      if (!lpips_) lpips_.emplace(weights_, observer_);
      return lpips_->distance(a, b);
    } catch (const Error& error) {
      why_not_ = error.what();
      observer_.notice("LPIPS is not computed. " + why_not_);
      return {};
    }
  }

  const std::string& why_not() const { return why_not_; }

 private:
  fs::path weights_;
  Observer& observer_;
  std::optional<Lpips> lpips_;
  std::string why_not_;
};

std::vector<Request> make_requests(const OpenModel& checkpoint, const VerifyOptions& options) {
  const Settings settings = settle(checkpoint, options.request);
  std::vector<Request> requests;
  for (const std::string& prompt :
       options.prompts.empty() ? verification_prompts(checkpoint) : options.prompts) {
    requests.push_back({prompt, "", settings.width, settings.height, settings.steps, settings.cfg,
                        options.request.seed + requests.size()});
  }
  return requests;
}

Check check_images(const Probe& stored, const Probe& at_load, double limit,
                   Perception& perception) {
  double worst = 0;
  bool identical = true;
  for (size_t i = 0; i < stored.images.size(); ++i) {
    identical &= stored.images[i].pixels == at_load.images[i].pixels &&
                 stored.images[i].alpha == at_load.images[i].alpha;
    const auto distance = perception.distance(stored.images[i], at_load.images[i]);
    if (!distance) {
      return {"images",
              "They differ from the same recipe applied at load, and LPIPS cannot be computed. " +
                  perception.why_not()};
    }
    worst = std::max(worst, *distance);
  }
  if (identical) return {"images", "They are identical to the same recipe applied at load.", true};
  return {"images",
          fmt::format("LPIPS is {:.4f} from the same recipe applied at load, and may be {}.", worst,
                      limit),
          worst <= limit};
}

double velocity_error(const Probe& stored, const Probe& dense) {
  double mean = 0;
  for (size_t i = 0; i < dense.velocities.size(); ++i) {
    mean +=
        squared_error_share(stored.velocities[i], dense.velocities[i]) / dense.velocities.size();
  }
  return std::sqrt(mean);
}

Check check_load_peak(const Probe& stored, const Probe& dense, double limit) {
  const double ours = stored.figures.transformer_load_peak_bytes;
  const double theirs = dense.figures.transformer_load_peak_bytes;
  return {"load peak",
          fmt::format("The transformer peaks at {:.3f} GB, which is {:.0f}% of the dense one's, "
                      "and may be {:.0f}%.",
                      ours / 1e9, 100 * ours / theirs, 100 * limit),
          ours <= limit * theirs};
}

void measure_against(const OpenModel& checkpoint, const VerifyOptions& options, Recipe& recipe,
                     Verification& result, Observer& observer) {
  const std::vector<Request> requests = make_requests(checkpoint, options);
  const PipelineOptions source{.source = *options.against, .device = options.device};
  Recipe all_dense = recipe;  // so that a quantized model is refused as the reference
  double budget = 0;
  for (auto& [key, layer] : all_dense)
    budget = std::max(budget, velocity_budget(std::exchange(layer, {}).scheme));
  budget = options.max_velocity_error.value_or(budget);

  const Probe dense = probe("dense", source, all_dense, requests, {}, observer);
  const Probe at_load = probe("at load", source, recipe, requests, dense.latents, observer);
  const Probe stored =
      probe("checkpoint", {.source = {options.checkpoint}, .device = options.device}, {}, requests,
            dense.latents, observer);
  if (options.measure_layers) recipe = probe_layers(source, recipe, requests, observer);

  Perception perception(options.lpips_weights, observer);
  const double error = velocity_error(stored, dense);
  result.device_name = stored.device_name;
  result.velocity_error = error;
  result.paths = {dense.figures, at_load.figures, stored.figures};
  result.checks.push_back(check_images(stored, at_load, options.max_lpips, perception));
  result.checks.push_back({"velocity",
                           fmt::format("It is {:.2f}% from the dense model's, and may be {:g}%.",
                                       100 * error, 100 * budget),
                           error <= budget});
  result.checks.push_back(check_load_peak(stored, dense, options.max_load_ratio));
  for (size_t i = 0; i < requests.size(); ++i) {
    const Image& a = dense.images[i];
    const Image& b = stored.images[i];
    result.images.push_back(
        {requests[i].prompt, a, b, psnr(a, b), ssim(a, b), perception.distance(a, b)});
  }
}

}  // namespace

Verification verify(const VerifyOptions& options, Observer& observer) {
  if (!fs::exists(options.checkpoint / kReceiptName)) {
    fail(
        "{}: has no receipt, {}, so it is not a finished checkpoint. Name a folder that linocut "
        "quantize wrote.",
        options.checkpoint.string(), kReceiptName);
  }
  const Checkpoint files(Location::resolve(options.checkpoint, observer));
  files.check_everything(observer);
  OpenModel checkpoint({options.checkpoint}, observer);
  checkpoint.bind();

  const Receipt& receipt = files.receipt();
  Verification result{fs::canonical(options.checkpoint).filename(), receipt.source_model,
                      receipt.scheme};
  if (!receipt.source_revision.empty()) result.source += "@" + receipt.source_revision;
  result.checks.push_back({"files",
                           fmt::format("All {} files, and every tensor in them, match the receipt.",
                                       receipt.files.size()),
                           true});
  Recipe recipe;
  for (const BoundLayer* layer : checkpoint.layers()) recipe[layer->key()] = layer->recipe;
  if (options.against) measure_against(checkpoint, options, recipe, result, observer);
  for (const BoundComponent& component : checkpoint.components()) {
    if (component.quantized_layers() == 0) continue;
    for (const BoundLayer& layer : component.layers) {
      result.layers.push_back({component.name, layer.names[0], name_of(layer.recipe.scheme),
                               recipe[layer.key()].error});
    }
  }
  return result;
}

}  // namespace linocut
