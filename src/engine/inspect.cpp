#include "checkpoint/weight_files.h"
#include "engine/open_model.h"
#include "engine/render.h"
#include "linocut/error.h"
#include "ops/workspace.h"

namespace linocut {
namespace {

ModelInfo inspect_model(const fs::path& path) {
  constexpr int kLongPrompt = 512;
  Observer silent;
  OpenModel open({path.string()}, silent, Scope::kGiven);
  if (open.lone_component().empty()) open.tokenizer();
  open.bind();
  ModelInfo info = open.info();
  const Variant& variant = open.nearest_variant();
  Job job{{info.side, info.side, variant.steps, variant.cfg}};
  job.prompts.resize(job.settings.guided() ? 2 : 1,
                     std::vector<int32_t>(std::min(kLongPrompt, open.model().limits().tokens)));
  PromptCache empty;
  info.working_bytes =
      working_bytes([&](Context& context) { render(context, open.model(), job, empty); });
  return info;
}

ModelInfo count_tensors(const fs::path& path, const std::string& why) {
  const TensorSet set = read_weights(path);
  ComponentInfo file{.name = path.filename().string(), .dialect = set.dialect};
  for (const auto& [name, tensor] : set.tensors) {
    file.parameters += tensor.elements();
    ++file.stored_types[tensor.type_name];
  }
  return {.description = "It cannot run alone. " + why, .components = {file}};
}

}  // namespace

ModelInfo inspect(const fs::path& path) {
  try {
    return inspect_model(path);
  } catch (const Error& error) {
    // It may be one shard, a LoRA, or a part of some other model.
    if (!fs::is_regular_file(path)) throw;
    return count_tensors(path, error.what());
  }
}

}  // namespace linocut
