// NVIDIA Model Optimizer's FP8 and NVFP4. Its NVFP4 can have the very names and shapes of
// ComfyUI's, with other bytes, so it must be declared.
#include "core/fail.h"
#include "core/json.h"
#include "formats/dialects/dialects.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

constexpr const char* kKey = "quantization_config";

// A config beside the file may be another file's, so it counts only where nothing else speaks.
Json find_description(const TensorSet& set, const fs::path& folder) {
  if (set.metadata.contains(kKey)) return parse_json_object(set.metadata.at(kKey), set.origin);
  if (!set.dialect.empty() || declares_comfy(set) || layers_with(set, ".weight_scale").empty() ||
      !fs::exists(folder / "config.json")) {
    return {};
  }
  return read_json_object(folder / "config.json").value(kKey, Json());
}

// The export swizzles all block scales or none, only in the step that also writes its settings into
// the header, and never says which. Swizzled ones are padded, so any ragged layer tells.
bool is_swizzled(const TensorSet& set) {
  if (!set.metadata.contains(kKey)) return false;
  const std::vector<std::string> layers = layers_with(set, ".weight_scale_2");
  for (const std::string& layer : layers) {
    const auto codes = set.tensors.find(layer + ".weight");
    const auto scales = set.tensors.find(layer + ".weight_scale");
    if (codes == set.tensors.end() || scales == set.tensors.end() ||
        codes->second.shape.size() != 2 || scales->second.shape.size() != 2)
      continue;
    const Shape blocks{codes->second.shape[0], codes->second.shape[1] / 8};
    const Shape& stored = scales->second.shape;
    if (round_up(blocks[0], 16) % 128 != 0) return stored[0] % 128 == 0;
    if (blocks[1] % 4 != 0 && stored[1] % 16 != 0) return stored[1] != blocks[1];
  }
  if (layers.empty()) return false;
  fail(
      "{}: does not say whether its block scales are swizzled, and its shapes do not tell. Use "
      "ModelOpt's plain export, with config.json.",
      set.origin);
}

}  // namespace

void read_modelopt(TensorSet& set, const fs::path& folder) {
  const Json description = find_description(set, folder);
  if (!description.contains("quant_algo")) return;
  const Json& algorithm = description["quant_algo"];
  if (algorithm != "FP8" && algorithm != "FP8_PER_CHANNEL_PER_TOKEN" && algorithm != "NVFP4" &&
      algorithm != "NVFP4_AWQ" && algorithm != "MIXED_PRECISION") {
    fail("{}: is ModelOpt's {:.40}, and linocut reads its FP8 and NVFP4. Use one of those.",
         set.origin, algorithm.dump());
  }
  const bool swizzled = is_swizzled(set);
  for (const std::string& layer : layers_with(set, ".weight_scale")) {
    const std::string name = layer + ".weight";
    const StoredTensor codes = set.require(name);
    const StoredTensor scales = set.require(name + "_scale");
    // Its optional padding widens the block scales to a multiple of 16, and not the codes.
    const bool padded = scales.shape.size() == 2 && scales.shape[1] % 16 == 0;
    const BlockLayout layout{.swizzled = swizzled, .pad_to = padded ? 16 : 1};
    StoredTensor matrix =
        codes.type == DType::kU8
            ? nvfp4_matrix(name, codes, scales, set.require(name + "_scale_2"), layout)
            : scaled_matrix(name, codes, scales);
    if (const auto factors = set.take(layer + ".pre_quant_scale"))
      set_smoothing(name, matrix, *factors);
    set.take(layer + ".input_scale");  // activations get a scale for each token instead
    set.tensors[name] = matrix;
  }
  set.metadata.erase(kComfyHeader);
  set.dialect = "modelopt";
}

}  // namespace linocut
