// Calibrated W8A8 folders: FP8 by rows, with a vector for each layer that its input is divided by.
#include "core/fail.h"
#include "core/json.h"
#include "formats/dialects/dialects.h"
#include "formats/encoded.h"

namespace linocut {

void read_w8a8(TensorSet& set, const fs::path& folder) {
  const fs::path path = folder / kW8a8Description;
  if (layers_with(set, ".smooth").empty() || !fs::exists(path)) return;
  const Json modules = read_json_object(path).value("quantized_modules", Json());
  if (!modules.is_object()) {
    fail("{}: has no quantized_modules. Use the file that came with the weights.", path.string());
  }
  for (const auto& [layer, description] : modules.items()) {
    const std::string name = layer + ".weight";
    StoredTensor matrix = scaled_matrix(name, set.require(name), set.require(name + "_scale"));
    if (!description.contains("shape") || description["shape"] != Json(matrix.shape)) {
      fail("{}: gives {:?} another shape than it has. Use the file that came with the weights.",
           path.string(), layer);
    }
    set_smoothing(name, matrix, set.require(layer + ".smooth"), /*divides=*/true);
    set.tensors[name] = matrix;
  }
  set.dialect = "w8a8";
}

}  // namespace linocut
