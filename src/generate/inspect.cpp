#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "catalog/configs.h"
#include "catalog/open_model.h"
#include "formats/bundle.h"
#include "formats/weight_files.h"
#include "generate/render.h"
#include "linocut/error.h"
#include "ops/workspace.h"
#include "weights/lora.h"

namespace linocut {
namespace {

bool is_model(const fs::path& folder) { return fs::exists(folder / "model_index.json"); }

ModelInfo inspect_model(const fs::path& path) {
  constexpr int kLongPrompt = 512;
  Observer silent;
  OpenModel open({path.string()}, silent, Scope::kGiven);
  if (open.lone_component().empty()) open.tokenizer();
  open.bind();
  ModelInfo info = open.info();
  open.add_readers(silent);
  for (const BoundComponent& reader : open.readers()) info.readers.push_back(reader.name);
  if (!open.lone_component().empty() && fs::is_regular_file(path)) {
    std::vector<std::string> titles;
    for (const std::string& component : bundled_components(read_weights(path)))
      titles.push_back(title_of(component));
    if (!titles.empty())
      info.description = fmt::format("An all-in-one checkpoint: {}.", fmt::join(titles, ", "));
  }
  const Variant& variant = open.nearest_variant();
  Job job{{}, {info.side, info.side, variant.steps, variant.cfg}};
  job.prompts.resize(job.settings.guided() ? 2 : 1,
                     {std::vector<int32_t>(std::min(kLongPrompt, open.model().most_tokens()))});
  const Overlay overlay{.packed =
                            open.packed_layers(AttentionBits::kMeasured, {info.side, info.side})};
  Encodings empty;
  info.working_bytes = working_bytes([&](Context& context) {
    context.use(overlay);
    render(context, open.model(), job, empty);
  });
  return info;
}

// At its published size, or at that of the miniature.
bool takes_adapter(const Family& family, const TensorSet& set) {
  Observer silent;
  const auto takes = [&](const ModelSource& source) {
    const OpenModel model(source, silent);
    return adapter_fits(set, model.weights_of(kTransformer), model.weights_of(kTextEncoder));
  };
  return takes({.model = family.variants[0].name, .synthetic = true}) ||
         (find_variant(family, "demo") != nullptr && takes({"demo"}));
}

ModelInfo inspect_tensors(const fs::path& path, const std::string& why) {
  const TensorSet set = read_weights(path);
  ComponentInfo file{.name = path.filename().string(), .dialect = set.dialect};
  for (const auto& [name, tensor] : set.tensors) {
    file.parameters += tensor.elements();
    ++file.stored_types[tensor.type_name];
  }
  const std::optional<AdapterSummary> summary = describe_adapter(set);
  if (!summary) return {.description = "It cannot run alone. " + why, .components = {file}};
  AdapterInfo adapter{summary->kind, summary->rank, summary->layers};
  for (const Family& family : families()) {
    if (takes_adapter(family, set)) adapter.families.push_back(family.name);
  }
  return {.components = {file}, .adapter = adapter};
}

// Empty for a model of another kind.
std::optional<ListedModel> try_listed(const fs::path& path) {
  ListedModel listed{path};
  try {
    if (fs::is_regular_file(path)) {
      const auto found = recognize(unbundled(read_weights(path), kTransformer), families());
      if (!found || found->component != kTransformer) return {};
      listed.family = found->family->name;
    }
    Observer silent;
    OpenModel open({path.string()}, silent, Scope::kLocal);
    open.bind();
    listed.family = open.family().name;
    listed.variant = open.info().variant;
    for (const char* component : {kTextEncoder, kVae, kTokenizer})
      listed.parts[component] = open.files().path_of(component);
    settle(open, {});
  } catch (const Error& error) {
    listed.problem = error.what();
  }
  return listed;
}

ModelInfo list_models(const ComfyFolder& comfy) {
  std::set<fs::path> paths;
  for (const auto shelf : {ComfyFolder::Shelf::kTransformers, ComfyFolder::Shelf::kCheckpoints}) {
    for (const ComfyFolder::Entry& entry : comfy.files(shelf)) {
      const fs::path model = entry.path.parent_path().parent_path();
      paths.insert(is_model(model) ? model : entry.path);
    }
  }
  ModelInfo info;
  info.listing.emplace();
  for (const fs::path& path : paths) {
    if (const auto listed = try_listed(path)) info.listing->push_back(*listed);
  }
  return info;
}

}  // namespace

ModelInfo inspect(const fs::path& path) {
  if (fs::is_directory(path) && !is_model(path)) {
    for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
      if (fs::exists(path / name)) return inspect(path / name);
    }
    if (const auto comfy = ComfyFolder::at(path)) return list_models(*comfy);
  }
  try {
    return inspect_model(path);
  } catch (const Error& error) {
    // It may be one shard, an adapter, or a part of some other model.
    if (!fs::is_regular_file(path)) throw;
    return inspect_tensors(path, error.what());
  }
}

}  // namespace linocut
