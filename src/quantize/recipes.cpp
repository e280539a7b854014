#include "quantize/recipes.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/fail.h"
#include "quantize/attention_trial.h"

namespace linocut {
namespace {

// Of the weights of a component in fewer bits, the share that stays in 8 bits.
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
  return {layer.component == kTransformer ? options.transformer : options.text_encoder};
}

// Empty unless a brief run will do. That holds no more than the quantized model will, so that
// quantizing while loading has no peak of its own.
std::optional<int64_t> brief_weight_bytes(const OpenModel& model,
                                          std::span<const BoundLayer* const> layers,
                                          const Quantization& options) {
  int64_t bytes = model.weight_bytes();
  for (const BoundLayer* layer : layers) {
    if (row_of(wish_for(*layer, options).scheme).calibration == Calibration::kWhole) return {};
    bytes -= layer->parameters();
  }
  return bytes;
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

// What 8 bits would do for a layer that otherwise has fewer.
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

LayerRecipe within(double budget, const LayerRecipe& recipe) {
  return recipe.error <= budget ? recipe : LayerRecipe();
}

LayerRecipe decide(const BoundLayer& layer, const LayerTrial& trial, Wish wish, double budget,
                   std::vector<Promotion>& promotions) {
  const SchemeRow& row = row_of(wish.scheme);
  if (row.calibration == Calibration::kNone) return trial.measured({wish.scheme});
  const std::vector<float> smoothing = trial.smoothing();
  if (wish.scheme == Scheme::kAuto) return within(budget, best_in_eight_bits(trial, smoothing));
  if (!has_blocks(row.form.weight)) {
    LayerRecipe own = trial.measured({wish.scheme, smoothing});
    if (!row.fallback || wish.pinned || own.error <= budget) return own;
    return within(budget, trial.measured({*row.fallback, smoothing}));
  }
  LayerRecipe eight = best_in_eight_bits(trial, smoothing);
  if (layer.layer->weight.cols % block_of(row.form.weight).columns != 0) return eight;
  LayerRecipe four = trial.measured({wish.scheme, smoothing});
  const double gain = *four.error * *four.error - *eight.error * *eight.error;
  if (!wish.pinned) promotions.push_back({&layer, eight, gain / layer.parameters()});
  return four;
}

std::vector<const BoundLayer*> wished_layers(const OpenModel& model, const Quantization& options) {
  std::vector<const BoundLayer*> layers = model.layers();
  check_patterns(options, layers);
  std::erase_if(layers,
                [&](auto* layer) { return wish_for(*layer, options).scheme == Scheme::kNone; });
  return layers;
}

CalibrationRun plan_run(OpenModel& model, std::span<const BoundLayer* const> layers,
                        const Quantization& options, const Device& device, Observer& observer) {
  CalibrationRun run = plan_calibration(model, options.calibration,
                                        brief_weight_bytes(model, layers, options), observer);
  run.memory_limit = device.memory_limit();
  return run;
}

}  // namespace

bool needs_dense(const Quantization& options, const std::string& component) {
  return (component == kTransformer ? options.transformer : options.text_encoder) !=
             Scheme::kNone ||
         !options.pins.empty();
}

Recipe choose_recipe(OpenModel& model, const Quantization& options, Device& device,
                     Observer& observer) {
  const std::vector<const BoundLayer*> layers = wished_layers(model, options);
  Recipe recipe;
  bool calibrated = false;
  for (const BoundLayer* layer : layers) {
    const Scheme scheme = wish_for(*layer, options).scheme;
    recipe[layer->key()] = {scheme};
    calibrated |= row_of(scheme).calibration != Calibration::kNone;
  }
  if (!calibrated) return recipe;

  const CalibrationRun run = plan_run(model, layers, options, device, observer);
  std::vector<Promotion> promotions;
  std::vector<const BoundLayer*> attentions;
  for_each_trial(model, layers, run, device.backend(), observer,
                 [&](const BoundLayer& layer, const LayerTrial& trial) {
                   const Wish wish = wish_for(layer, options);
                   recipe[layer.key()] =
                       decide(layer, trial, wish, options.error_budget, promotions);
                   if (wish.scheme == Scheme::kAuto && layer.packable) attentions.push_back(&layer);
                 });
  promote_the_worst(std::move(promotions), recipe);
  choose_attention(model, attentions, options.calibration.side.value_or(model.side()),
                   options.attention_budget, run, device.backend(), observer, recipe);
  return recipe;
}

Recipe choose_recipe(OpenModel& model, const Quantization& options, Device& device,
                     Observer& observer, const Decide& decide_one) {
  const std::vector<const BoundLayer*> layers = wished_layers(model, options);
  Recipe recipe;
  if (layers.empty()) return recipe;
  for_each_trial(model, layers, plan_run(model, layers, options, device, observer),
                 device.backend(), observer, [&](const BoundLayer& layer, const LayerTrial& trial) {
                   recipe[layer.key()] = decide_one(layer, trial, wish_for(layer, options));
                 });
  return recipe;
}

Quantizer quantizer_for(Quantization options, Observer& observer) {
  // Or the recipe would depend on whether the first request had pictures.
  options.calibration.edits = false;
  return {std::bind_front(needs_dense, options),
          [options, &observer](OpenModel& model, Device& device) {
            return choose_recipe(model, options, device, observer);
          }};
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
