// linocut_test_decode PATH OUT.safetensors
// Writes the weights that any supported file stands for, in FP32 and under the file's own names,
// and prints how each is encoded. A tensor of a type that linocut cannot read is only listed.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "core/json.h"
#include "formats/containers/safetensors.h"
#include "formats/encoded.h"
#include "formats/weight_files.h"
#include "linocut/error.h"

namespace linocut {
namespace {

// Reads then start inside scale tiles and cross their edges.
constexpr int64_t kRowsAtOnce = 37;

Json describe(const TensorSet& set) {
  Json tensors = Json::object();
  for (const auto& [name, tensor] : set.tensors) {
    const Encoding encoding = tensor.encoding.value_or(Encoding());
    tensors[name] = {{"type", tensor.type ? name_of(*tensor.type) : tensor.type_name},
                     {"weight_only", encoding.weight_only},
                     {"rotation", encoding.rotation},
                     {"smoothed", !encoding.smoothing.empty()}};
  }
  return {{"dialect", set.dialect}, {"base_model", set.base_model}, {"tensors", tensors}};
}

void write_decoded(const TensorSet& set, const fs::path& path) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, tensor] : set.tensors) {
    if (tensor.type) entries.push_back({name, DType::kF32, tensor.shape});
  }
  fs::remove(path);
  const SafetensorsWriter writer(File::create(path, path), entries, {{"format", "pt"}});
  for (const auto& [name, type, shape] : entries) {
    const StoredTensor tensor = decoded(set.tensors.at(name));
    const int64_t count = tensor.elements();
    const int64_t step = shape.size() < 2 || count == 0 ? count : count / shape[0] * kRowsAtOnce;
    for (int64_t first = 0; first < count; first += step) {
      std::vector<float> values(std::min(step, count - first));
      tensor.read_floats(first, values);
      writer.write(name, first * sizeof(float), std::as_bytes(std::span(values)));
    }
  }
}

}  // namespace
}  // namespace linocut

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const linocut::TensorSet set = linocut::read_weights(argv[1]);
  linocut::write_decoded(set, argv[2]);
  fmt::print("{}\n", linocut::describe(set).dump());
} catch (const linocut::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 3;
}
