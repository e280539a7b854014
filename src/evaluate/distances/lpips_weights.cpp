#include "evaluate/distances/lpips_weights.h"

#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "formats/containers/safetensors.h"
#include "formats/containers/torch_archive.h"
#include "formats/containers/zip.h"
#include "hub/pinned.h"
#include "hub/settings.h"

namespace linocut {
namespace {

constexpr PinnedFile kTrunk{"https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
                            "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
                            244'408'911};
constexpr PinnedFile kHeads{
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/"
    "082bb24f84c091ea94de2867d34c4544f68e0963/lpips/weights/v0.1/alex.pth",
    "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0", 6009};

struct Layer {
  const char* name;
  const char* head;
  int head_offset;  // of its floats in alex.pth, which the hash fixes
  bool pools_first;
  ConvolutionShape shape;
};

constexpr Layer kLayers[] = {
    {"features.0", "lin0.model.1.weight", 4721, false, {3, 64, 11, 4, 2}},
    {"features.3", "lin1.model.1.weight", 1369, true, {64, 192, 5, 1, 2}},
    {"features.6", "lin2.model.1.weight", 2145, true, {192, 384, 3, 1, 1}},
    {"features.8", "lin3.model.1.weight", 3689, false, {384, 256, 3, 1, 1}},
    {"features.10", "lin4.model.1.weight", 4985, false, {256, 256, 3, 1, 1}}};

using Reader = std::function<std::vector<float>(const std::string& name, const Shape& shape)>;

std::vector<LpipsStage> assemble(const std::string& origin, const Reader& reader) {
  const auto read = [&](const std::string& name, const Shape& shape) {
    std::vector<float> values = reader(name, shape);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      fail("{}: {} holds values that are not finite. Replace the file.", origin, name);
    }
    return values;
  };
  std::vector<LpipsStage> stages;
  for (const Layer& layer : kLayers) {
    const std::string name = layer.name;
    const ConvolutionShape& shape = layer.shape;
    const std::vector<float> weight =
        read(name + ".weight", {shape.outputs, shape.inputs, shape.kernel, shape.kernel});
    stages.push_back({layer.pools_first,
                      {shape, weight, read(name + ".bias", {shape.outputs})},
                      read(layer.head, {1, shape.outputs, 1, 1})});
  }
  return stages;
}

std::vector<float> floats_of(const TensorSet& set, const std::string& name, const Shape& shape) {
  const auto found = set.tensors.find(name);
  if (found == set.tensors.end() || found->second.shape != shape ||
      found->second.type != DType::kF32) {
    fail("{}: has no float32 tensor {} of shape {}. Use torchvision's and lpips' tensors.",
         set.origin, name, shape);
  }
  return found->second.read_all();
}

std::vector<LpipsStage> from_safetensors(const fs::path& path) {
  const TensorSet set = read_safetensors(path);
  return assemble(path, std::bind_front(floats_of, std::cref(set)));
}

void check_crcs(const fs::path& path, std::string_view bytes) {
  for (const auto& [name, entry] : list_zip(File::open(path))) {
    const std::string_view content = bytes.substr(entry.offset, entry.size);
    if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) != entry.crc) {
      fail("{}: its entry {:?} is damaged. Download it again.", path.string(), name);
    }
  }
}

std::vector<LpipsStage> from_pth(const fs::path& trunk_path, const std::string& heads) {
  const TensorSet trunk = read_torch_archive(trunk_path);
  return assemble(trunk_path, [&](const std::string& name, const Shape& shape) {
    const Layer* layer = std::ranges::find(kLayers, name, &Layer::head);
    if (layer == std::end(kLayers)) return floats_of(trunk, name, shape);
    std::vector<float> values(element_count(shape));
    std::memcpy(values.data(), &heads[layer->head_offset], values.size() * sizeof(float));
    return values;
  });
}

std::vector<LpipsStage> from_folder(const fs::path& folder, Observer& observer) {
  const fs::path heads_path = folder / kHeads.name();
  const std::string heads = read_file(heads_path);
  if (!kHeads.matches(heads)) {
    fail("{}: does not have the official file's SHA-256. Download {}.", heads_path.string(),
         kHeads.url);
  }
  const fs::path trunk_path = folder / kTrunk.name();
  if (const std::string trunk = read_file(trunk_path); !kTrunk.matches(trunk)) {
    check_crcs(trunk_path, trunk);
    observer.notice(fmt::format("{}: is not the official file, so LPIPS may differ from others'.",
                                trunk_path.string()));
  }
  return from_pth(trunk_path, heads);
}

}  // namespace

std::vector<LpipsStage> read_lpips_stages(const fs::path& path, Observer& observer) {
  if (path.empty()) {
    const std::string heads = read_pinned(kHeads, observer);
    read_pinned(kTrunk, observer);  // which leaves it in the cache
    return from_pth(hub::read_settings().own_cache / kTrunk.name(), heads);
  }
  if (path.extension() == ".pth") {
    fail("{}: LPIPS needs both {} and {}. Name the folder that holds them.", path.string(),
         kTrunk.name(), kHeads.name());
  }
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? from_folder(path, observer) : from_safetensors(path);
}

}  // namespace linocut
