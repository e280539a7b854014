#include "linocut/verify.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/fail.h"
#include "evaluate/probe.h"
#include "evaluate/shortcut_trial.h"
#include "generate/job.h"
#include "generate/render.h"
#include "hash/digest.h"
#include "image/leaves.h"
#include "linocut/compare.h"
#include "quantize/prompts.h"
#include "requests/fields.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

// The most that the velocity may differ from the dense model's, as a share of it, if all of a
// component's layers have one format. docs/verification.md says where these come from.
double velocity_budget(std::string format) {
  if (const auto own = scheme_named(format)) format = name_of(row_of(*own).form.weight);
  constexpr std::pair<std::string_view, double> kBudgets[] = {
      {"bf16", 0.02}, {"int8", 0.10}, {"q8", 0.10}, {"q6", 0.10}, {"nvfp4", 0.40}, {"q4", 0.40},
      {"iq4", 0.40},  {"q3", 0.60},   {"q2", 0.90}, {"w6", 0.10}, {"w4", 0.40},    {"w3", 0.60}};
  for (const auto& [start, budget] : kBudgets) {
    if (format.starts_with(start)) return budget;
  }
  return 0.20;
}

// The layers' errors are independent, so their squares add up.
double velocity_budget(const OpenModel& model) {
  double budget = 0;
  for (const BoundComponent& component : model.components()) {
    double squares = 0;
    double weights = 0;
    for (const BoundLayer& layer : component.layers) {
      for (size_t i = 0; i < layer.names.size(); ++i) {
        const double count = layer.bindings[i].values.elements();
        squares += count * std::pow(velocity_budget(layer.format_of(i)), 2);
        weights += count;
      }
    }
    if (weights > 0) budget = std::max(budget, std::sqrt(squares / weights));
  }
  return budget;
}

// Of the weights in its large layers.
double quantized_share(const BoundComponent& component) {
  double quantized = 0;
  double all = 0;
  for (const BoundLayer& layer : component.layers) {
    all += layer.parameters();
    if (!layer.is_dense()) quantized += layer.parameters();
  }
  return quantized / all;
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
  Request request = settled(options.request, settle(checkpoint, options.request));
  std::vector<Request> requests;
  for (const std::string& prompt :
       options.prompts.empty() ? verification_prompts(checkpoint) : options.prompts) {
    request.prompt = prompt;
    requests.push_back(request);
    ++request.seed;
  }
  if (options.prompts.empty() && checkpoint.can_edit() && request.references.empty() &&
      request.image.empty()) {
    const Grid size{*request.width, *request.height};
    request.prompt = "Make it a watercolour";
    request.references = {dead_leaves(size, 0)};
    request.reference_size = std::max<int>(std::sqrt(size.cells()), 32);
    requests.push_back(request);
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

Check check_load_peak(const Probe& stored, const Probe& dense, double limit) {
  const double ours = stored.figures.transformer_load_peak_bytes;
  const double theirs = dense.figures.transformer_load_peak_bytes;
  return {"load peak",
          fmt::format("The transformer peaks at {:.3f} GB, which is {:.0f}% of the dense one's, "
                      "and may be {:.0f}%.",
                      ours / 1e9, 100 * ours / theirs, 100 * limit),
          ours <= limit * theirs};
}

// They are stored dense, so they must hold the source's values.
Check check_readers(const OpenModel& stored, const ModelSource& source, Observer& observer) {
  OpenModel dense(source, observer);
  std::vector<std::string> titles;
  for (const BoundComponent& reader : stored.readers()) {
    dense.add_reader(reader.name);
    const std::vector<Binding> ours = reader.all();
    const std::vector<Binding> theirs = dense.readers().back().all();
    const auto as_loaded = [](const Binding& binding) {
      std::vector<float> values = binding.values.read_all();
      for (float& value : values) value = from_bf16(to_bf16(value));
      return values;
    };
    if (!std::ranges::equal(ours, theirs, {}, as_loaded, as_loaded))
      return {"picture parts",
              fmt::format("The {} is not the dense model's.", title_of(reader.name))};
    titles.push_back(title_of(reader.name));
  }
  return {"picture parts",
          fmt::format("The dense model has the same {}.", fmt::join(titles, " and ")), true};
}

// Only a checkpoint of linocut's has a recipe that can be applied again.
void measure_against(const ModelSource& stored_source, bool has_recipe,
                     const VerifyOptions& options, Recipe& recipe, Verification& result,
                     Perception& perception, Observer& observer) {
  OpenModel checkpoint(stored_source, observer);
  checkpoint.bind();
  if (has_recipe) checkpoint.add_readers(observer);
  std::vector<Request> requests = make_requests(checkpoint, options);
  for (Request& request : requests) request = with_every_step(request);
  const PipelineOptions source{.source = *options.against, .device = options.device};
  Recipe all_dense;  // so that a checkpoint is refused as the reference
  for (const BoundLayer* layer : checkpoint.layers()) all_dense[layer->key()] = {};
  const double budget = options.max_velocity_error.value_or(velocity_budget(checkpoint));

  const Probe dense = probe("dense", source, all_dense, requests, {}, observer);
  const Probe stored = probe("checkpoint", {.source = stored_source, .device = options.device}, {},
                             requests, dense.latents, observer);
  result.paths = {dense.figures, stored.figures};
  if (has_recipe) {
    const Probe at_load = probe("at load", source, recipe, requests, dense.latents, observer);
    if (options.measure_layers) recipe = probe_layers(source, recipe, requests, observer);
    result.paths.insert(result.paths.begin() + 1, at_load.figures);
    result.checks.push_back(check_images(stored, at_load, options.max_lpips, perception));
  }
  if (!checkpoint.readers().empty())
    result.checks.push_back(check_readers(checkpoint, *options.against, observer));
  const double error = mean_error(stored.velocities, dense.velocities);
  result.device_name = stored.device_name;
  result.velocity_error = error;
  result.checks.push_back({"velocity",
                           fmt::format("It is {:.2f}% from the dense model's, and may be {:.3g}%.",
                                       100 * error, 100 * budget),
                           error <= budget});
  const double share = quantized_share(
      *std::ranges::find(checkpoint.components(), kTransformer, &BoundComponent::name));
  if (dense.streamed) {
    observer.notice("load peaks are not compared, since the dense model was streamed.");
  } else if (share >= 0.5) {
    // Dense layers save nothing, and where most are, the rest's saving is lost in the noise.
    result.checks.push_back(
        check_load_peak(stored, dense, 1 - share * (1 - options.max_load_ratio)));
  }
  for (size_t i = 0; i < requests.size(); ++i) {
    const Image& a = dense.images[i];
    const Image& b = stored.images[i];
    result.images.push_back(
        {requests[i].prompt, a, b, psnr(a, b), ssim(a, b), perception.distance(a, b)});
  }
}

void measure_shortcut(const ModelSource& source, const VerifyOptions& options, Verification& result,
                      Perception& perception, Observer& observer) {
  const std::vector<Request> requests = make_requests(OpenModel(source, observer), options);
  result.shortcuts = try_shortcut({.source = source, .device = options.device}, requests, observer);
  for (auto& [prompt, drawings] : result.shortcuts) {
    for (Drawing& drawing : drawings) {
      drawing.psnr = psnr(drawings[0].image, drawing.image);
      drawing.lpips = perception.distance(drawings[0].image, drawing.image);
    }
  }
}

size_t require_finite(const OpenModel& model, Observer& observer) {
  size_t tensors = 0;
  for (const BoundComponent& component : model.components()) {
    const std::vector<Binding> bindings = component.all();
    require_finite(bindings, observer);
    tensors += bindings.size();
  }
  for (const BoundComponent& reader : model.readers()) require_finite(reader.all(), observer);
  return tensors;
}

Verification check_receipt(const OpenModel& checkpoint, Observer& observer) {
  require_finite(checkpoint, observer);
  const Receipt& receipt = *checkpoint.files().receipt();
  Verification result{"", receipt.source_model, receipt.scheme};
  if (!receipt.source_revision.empty()) result.source += "@" + receipt.source_revision;
  result.checks.push_back(
      {"files",
       fmt::format(
           "All {} files, and every tensor in them, match the receipt. All values are finite.",
           receipt.files.size()),
       true});
  return result;
}

// Another program's file has no checksums of ours, so its values are read instead.
Verification check_values(const OpenModel& model, const VerifyOptions& options,
                          Observer& observer) {
  const auto has_dialect = [](const BoundComponent& component) {
    return !component.dialect.empty();
  };
  const auto quantized = std::ranges::find_if(model.components(), has_dialect);
  if (quantized == model.components().end() && model.lone_component().empty() &&
      !options.request.fast) {
    fail(
        "{}: has no receipt, {}, and nothing quantized. Name a checkpoint, or one file of weights.",
        options.checkpoint.string(), kReceiptName);
  }
  const size_t tensors = require_finite(model, observer);
  Verification result{"", model.family().name,
                      quantized != model.components().end() ? quantized->dialect : "none"};
  result.checks.push_back(
      {"files",
       fmt::format(
           "All {} tensors have their names and shapes, and are finite. {} files match a SHA-256.",
           tensors, model.pinned_hashes().size()),
       true});
  return result;
}

}  // namespace

Verification verify(const VerifyOptions& options, Observer& observer) {
  const std::string path = options.checkpoint;
  const bool own = fs::exists(options.checkpoint / kReceiptName);
  if (!fs::exists(path))
    fail("{}: no such file or folder, and so no receipt. Name a checkpoint.", path);
  if (own) Checkpoint(path).check_everything(observer);
  OpenModel checkpoint({.model = path, .sha256 = options.sha256}, observer, Scope::kGiven);
  checkpoint.bind();
  if (own) checkpoint.add_readers(observer);
  check_sha256(checkpoint.pinned_hashes(), observer);
  Verification result =
      own ? check_receipt(checkpoint, observer) : check_values(checkpoint, options, observer);
  result.checkpoint = fs::canonical(path).filename();

  Recipe recipe;
  for (const BoundLayer* layer : checkpoint.layers()) recipe[layer->key()] = layer->recipe;
  ModelSource stored{path};
  if (options.against && !checkpoint.lone_component().empty()) {
    stored = *options.against;
    stored.replacements[checkpoint.lone_component()] = path;
  }
  Perception perception(options.lpips_weights, observer);
  if (options.against) measure_against(stored, own, options, recipe, result, perception, observer);
  if (options.request.fast) measure_shortcut(stored, options, result, perception, observer);
  for (const BoundComponent& component : checkpoint.components()) {
    if (component.quantized_layers() == 0) continue;
    for (const BoundLayer& layer : component.layers) {
      result.layers.push_back({component.name, layer.names[0],
                               layer.is_dense() ? "none" : layer.format_of(0),
                               recipe[layer.key()].error});
    }
  }
  return result;
}

}  // namespace linocut
