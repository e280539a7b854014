#include <algorithm>

#include "checkpoint/checksums.h"
#include "checkpoint/comfy_writer.h"
#include "core/fail.h"
#include "engine/recipes.h"

namespace linocut {

ModelInfo export_to_comfy(const ModelSource& source, const Quantization& quantization,
                          const fs::path& output, bool replace, Observer& observer) {
  require_comfy_equivalent(quantization.transformer);
  for (const auto& pin : quantization.pins) require_comfy_equivalent(pin.scheme);
  if (quantization.text_encoder != Scheme::kNone)
    fail("a file for ComfyUI holds only the transformer. Leave out --text-encoder-scheme.");
  if (output.extension() != ".safetensors")
    fail("{}: ComfyUI needs a name that ends in .safetensors. Give one with -o.", output.string());
  check_writable(output);
  if (fs::exists(fs::symlink_status(output)) && !replace)
    fail("{}: exists. Name another file, or add --force to replace it.", output.string());
  OpenModel model(source, observer, Scope::kGiven);
  model.bind(Foreign::kDecode);
  const auto transformer =
      std::ranges::find(model.components(), "transformer", &BoundComponent::name);
  if (transformer == model.components().end())
    fail("{}: is not a transformer. Name one, or a model.", source.model);
  for (const BoundLayer& layer : transformer->layers) {
    if (!layer.is_dense()) fail_as_quantized(layer);
  }
  check_sha256(model.pinned_hashes(), observer);
  Device unused({.device = "cpu"}, std::launch::deferred, observer);
  model.apply(choose_recipe(model, quantization, unused, observer));
  write_comfy(model.weights_of("transformer"), *transformer, output, observer);
  return inspect(output);
}

}  // namespace linocut
