// NVIDIA Model Optimizer's FP8 and NVFP4. Its NVFP4 can have the very names and shapes of
// ComfyUI's, with other bytes, so it must be declared.
#include "checkpoint/dialects/dialects.h"
#include "checkpoint/encoded.h"
#include "core/fail.h"
#include "core/json.h"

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

// Unswizzled scales have the shape of the blocks. Where swizzled ones have it too, only the header
// that the same export step writes can tell.
bool is_swizzled(const TensorSet& set, const std::string& name, const StoredTensor& codes,
                 const StoredTensor& scales) {
  if (codes.shape.size() != 2 || scales.shape != Shape{codes.shape[0], codes.shape[1] / 8})
    return true;
  if (codes.shape[0] % 128 != 0 || scales.shape[1] % 4 != 0 || !set.metadata.contains(kComfyHeader))
    return false;
  fail(
      "{}: ModelOpt's single-file export does not say whether the block scales of {:?} are "
      "swizzled. Use its folder export, with config.json.",
      set.origin, name);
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
  for (const std::string& layer : layers_with(set, ".weight_scale")) {
    const std::string name = layer + ".weight";
    const StoredTensor codes = set.require(name);
    const StoredTensor scales = set.require(name + "_scale");
    StoredTensor matrix = codes.type == DType::kU8
                              ? nvfp4_matrix(name, codes, scales, set.require(name + "_scale_2"),
                                             {.swizzled = is_swizzled(set, name, codes, scales)})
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
