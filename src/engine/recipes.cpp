#include "engine/recipes.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/fail.h"
#include "engine/layer_trial.h"
#include "engine/prompts.h"

namespace linocut {
namespace {

constexpr int kCalibrationSide = 512;
// Of an NVFP4 component's weights, the share that stays in 8 bits.
constexpr double kEightBitShare = 0.1;

bool matches(const std::string& pattern, const BoundLayer& layer) {
  return std::any_of(layer.names.begin(), layer.names.end(), [&](const std::string& name) {
    return fnmatch(pattern.c_str(), (layer.component + "/" + name).c_str(), 0) == 0;
  });
}

void check_patterns(const Quantization& options, std::span<const BoundLayer* const> layers) {
  std::vector<std::string> patterns = options.include;
  patterns.insert(patterns.end(), options.exclude.begin(), options.exclude.end());
  for (const auto& pin : options.pins) patterns.push_back(pin.pattern);
  for (const std::string& pattern : patterns) {
    if (std::any_of(layers.begin(), layers.end(),
                    [&](auto* layer) { return matches(pattern, *layer); }))
      continue;
    fail(
        "the pattern {:?} matches no layer. Write it for whole names such as {:?}, with * for any "
        "text.",
        pattern, layers.back()->key());
  }
}

struct Wish {
  Scheme scheme;
  bool pinned = false;
};

Wish wish_for(const BoundLayer& layer, const Quantization& options) {
  for (auto pin = options.pins.rbegin(); pin != options.pins.rend(); ++pin) {
    if (matches(pin->pattern, layer)) return {pin->scheme, true};
  }
  const auto any = [&](const std::vector<std::string>& patterns) {
    return std::any_of(patterns.begin(), patterns.end(),
                       [&](const auto& pattern) { return matches(pattern, layer); });
  };
  if (any(options.exclude) || (!options.include.empty() && !any(options.include)))
    return {Scheme::kNone};
  return {layer.component == "transformer" ? options.transformer : options.text_encoder};
}

bool is_calibrated(Scheme scheme) {
  return scheme == Scheme::kAuto || scheme == Scheme::kFp8Calibrated || scheme == Scheme::kNvfp4;
}

CalibrationRun plan_run(OpenModel& model, const CalibrationOptions& options, Observer& observer) {
  const std::vector<std::string> prompts =
      options.prompts.empty() ? calibration_prompts(model) : options.prompts;
  if (prompts.size() < 2)
    fail("calibration needs two prompts or more, since some are held out. Add some.");
  const int side = options.side.value_or(std::min(model.side(), kCalibrationSide));
  CalibrationRun run{.fitting = prompts.size() - ceil_div(prompts.size(), 4)};
  for (const std::string& prompt : prompts) {
    const Request request{prompt, "", side, side, options.steps, options.cfg, run.jobs.size()};
    run.jobs.push_back(model.is_synthetic() ? make_random_job(model, request, 40)
                                            : make_job(model, request, observer));
  }
  return run;
}

void for_each_trial(const OpenModel& model, std::span<const BoundLayer* const> layers,
                    const CalibrationRun& run, Backend& backend, Observer& observer,
                    const std::function<void(const BoundLayer&, const LayerTrial&)>& visit) {
  const auto activations = collect_activations(model, layers, run, backend, observer);
  Workspace workspace(backend, observer);
  for (size_t i = 0; i < layers.size(); ++i) {
    observer.progress("measure", i, layers.size());
    visit(*layers[i],
          LayerTrial(*layers[i], activations.at(layers[i]->layer), backend, workspace, observer));
  }
  observer.progress("measure", layers.size(), layers.size());
}

LayerRecipe best_in_eight_bits(const LayerTrial& trial, const std::vector<float>& smoothing) {
  const LayerRecipe int8 = trial.measured({Scheme::kInt8, smoothing});
  const LayerRecipe fp8 = trial.measured({Scheme::kFp8Calibrated, smoothing});
  return int8.error <= fp8.error ? int8 : fp8;
}

// What 8 bits would do for a layer that is otherwise NVFP4.
struct Promotion {
  const BoundLayer* layer;
  LayerRecipe recipe;
  double gain;  // in squared error, for each weight
};

void promote_the_worst(std::vector<Promotion> promotions, Recipe& recipe) {
  std::map<std::string, double> allowance;
  for (const Promotion& promotion : promotions) {
    allowance[promotion.layer->component] += kEightBitShare * promotion.layer->parameters();
  }
  std::stable_sort(promotions.begin(), promotions.end(),
                   [](const Promotion& a, const Promotion& b) { return a.gain > b.gain; });
  for (const auto& [layer, better, gain] : promotions) {
    if (gain <= 0 || layer->parameters() > allowance[layer->component]) continue;
    allowance[layer->component] -= layer->parameters();
    recipe[layer->key()] = better;
  }
}

LayerRecipe decide(const BoundLayer& layer, const LayerTrial& trial, const Quantization& options,
                   std::vector<Promotion>& promotions) {
  const Wish wish = wish_for(layer, options);
  if (!is_calibrated(wish.scheme)) return trial.measured({wish.scheme});
  const std::vector<float> smoothing = trial.smoothing();
  if (wish.scheme == Scheme::kFp8Calibrated) return trial.measured({wish.scheme, smoothing});

  LayerRecipe eight = best_in_eight_bits(trial, smoothing);
  if (wish.scheme == Scheme::kAuto) {
    LayerRecipe chosen = eight.error <= options.error_budget ? eight : LayerRecipe();
    chosen.attention_error = trial.attention_error();
    chosen.eight_bit_attention =
        chosen.attention_error && chosen.attention_error <= options.attention_budget;
    return chosen;
  }
  if (layer.layer->weight.cols % kFp4Block != 0) return eight;
  LayerRecipe four = trial.measured({Scheme::kNvfp4, smoothing});
  const double gain = *four.error * *four.error - *eight.error * *eight.error;
  if (!wish.pinned) promotions.push_back({&layer, eight, gain / layer.parameters()});
  return four;
}

}  // namespace

bool needs_dense(const Quantization& options, const std::string& component) {
  return (component == "transformer" ? options.transformer : options.text_encoder) !=
             Scheme::kNone ||
         is_calibrated(options.transformer) || is_calibrated(options.text_encoder) ||
         !options.pins.empty();
}

Recipe choose_recipe(OpenModel& model, const Quantization& options, Device& device,
                     Observer& observer) {
  std::vector<const BoundLayer*> layers = model.layers();
  check_patterns(options, layers);
  std::erase_if(layers,
                [&](auto* layer) { return wish_for(*layer, options).scheme == Scheme::kNone; });
  Recipe recipe;
  for (const BoundLayer* layer : layers) recipe[layer->key()] = {wish_for(*layer, options).scheme};
  if (std::none_of(recipe.begin(), recipe.end(),
                   [](const auto& entry) { return is_calibrated(entry.second.scheme); })) {
    return recipe;
  }

  CalibrationRun run = plan_run(model, options.calibration, observer);
  run.memory_limit = device.memory_limit();
  std::vector<Promotion> promotions;
  for_each_trial(model, layers, run, device.backend(), observer,
                 [&](const BoundLayer& layer, const LayerTrial& trial) {
                   recipe[layer.key()] = decide(layer, trial, options, promotions);
                 });
  promote_the_worst(std::move(promotions), recipe);
  return recipe;
}

Recipe measure_recipe(const OpenModel& model, Recipe recipe, std::vector<Job> jobs,
                      Backend& backend, Observer& observer) {
  std::vector<const BoundLayer*> layers = model.layers();
  std::erase_if(layers, [&](auto* layer) {
    const LayerRecipe& known = recipe[layer->key()];
    return known.scheme == Scheme::kNone || known.error;
  });
  if (layers.empty()) return recipe;
  for_each_trial(model, layers, {std::move(jobs)}, backend, observer,
                 [&](const BoundLayer& layer, const LayerTrial& trial) {
                   recipe[layer.key()] = trial.measured(recipe[layer.key()]);
                 });
  return recipe;
}

}  // namespace linocut
