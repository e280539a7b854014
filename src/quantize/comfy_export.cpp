#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "checkpoint/comfy_writer.h"
#include "core/fail.h"
#include "hash/digest.h"
#include "quantize/recipes.h"
#include "weights/folding.h"

namespace linocut {
namespace {

// Folding changes what the layers around it mean to an adapter, so it has to gain this much.
constexpr double kWorthFolding = 1.25;

void require_comfy_equivalent(Scheme scheme) {
  if (row_of(scheme).in_comfy) return;
  const auto has = [](std::string_view name) { return row_of(*scheme_named(name)).in_comfy; };
  auto choices = std::views::filter(kSchemeNames, has);
  fail("ComfyUI has no equivalent of the scheme {}. Choose --scheme from {}.", name_of(scheme),
       fmt::join(choices, ", "));
}

LayerRecipe best_int8(const LayerTrial& trial, bool can_fold) {
  LayerRecipe plain = trial.measured({Scheme::kInt8});
  if (!can_fold) return plain;
  const std::vector<float> factors = foldable(trial.smoothing());
  if (std::ranges::all_of(factors, [](float factor) { return factor == 1; })) return plain;
  LayerRecipe folded = trial.measured({Scheme::kInt8, factors});
  return *folded.error * kWorthFolding < *plain.error ? folded : plain;
}

Recipe choose_for_comfy(OpenModel& model, const PipelineOptions& options, Observer& observer) {
  const std::vector<Weight>& weights = model.weights_of(kTransformer).weights();
  const double budget = options.quantization.error_budget;
  const auto decide = [&](const BoundLayer& layer, const LayerTrial& trial, Wish wish) {
    if (wish.scheme == Scheme::kInt8) {
      const Weight& weight = *std::ranges::find(weights, layer.layer, &Weight::layer);
      LayerRecipe int8 = best_int8(trial, !weight.feeder.empty());
      if (wish.pinned || int8.error <= budget) return int8;
    }
    const double error = trial.error_with(in_comfy_fp8(layer, observer));
    return wish.pinned || error <= budget ? LayerRecipe{Scheme::kFp8WeightOnly} : LayerRecipe();
  };
  Device device(options, std::launch::deferred, observer);
  return choose_recipe(model, options.quantization, device, observer, decide);
}

}  // namespace

ModelInfo export_to_comfy(const ModelSource& source, const Quantization& quantization,
                          const fs::path& output, bool replace, Observer& observer,
                          const std::string& device, std::optional<int64_t> memory_limit) {
  const PipelineOptions options{source, quantization, device, {}, memory_limit};
  require_comfy_equivalent(quantization.transformer);
  for (const auto& pin : quantization.pins) require_comfy_equivalent(pin.scheme);
  if (quantization.text_encoder != Scheme::kNone)
    fail("a file for ComfyUI holds only the transformer. Leave out --text-encoder-scheme.");
  if (output.extension() != ".safetensors")
    fail("{}: ComfyUI needs a name that ends in .safetensors. Give one with -o.", output.string());
  check_writable(output);
  if (fs::exists(fs::symlink_status(output)) && !replace)
    fail("{}: exists. Name another file, or add --force to replace it.", output.string());

  // Calibration needs the text encoder too.
  const bool dense = !needs_dense(quantization, kTransformer);
  OpenModel model(options.source, observer, dense ? Scope::kGiven : Scope::kWhole);
  model.bind([](const std::string& component) { return component == kTransformer; });
  if (!dense) model.add_readers(observer);
  check_not_an_input(output, model.files().paths());
  const auto transformer =
      std::ranges::find(model.components(), kTransformer, &BoundComponent::name);
  if (transformer == model.components().end())
    fail("{}: is not a transformer. Name one, or a model.", options.source.model);
  for (const BoundLayer& layer : transformer->layers) {
    if (!layer.is_dense()) fail_as_quantized(layer);
  }
  check_sha256(model.pinned_hashes(), observer);
  model.apply(choose_for_comfy(model, options, observer));
  write_comfy(model.weights_of(kTransformer), *transformer, output, replace, observer);
  const auto is_folded = [](const BoundLayer& layer) { return !layer.recipe.smoothing.empty(); };
  if (const auto folded = std::ranges::count_if(transformer->layers, is_folded)) {
    observer.notice(fmt::format(
        "{} layers needed smoothing, which is folded into the weights that feed them. linocut "
        "undoes that for LoRAs, and ComfyUI cannot: for LoRAs there, choose --scheme fp8.",
        folded));
  }
  return inspect(output);
}

}  // namespace linocut
