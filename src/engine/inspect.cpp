#include "checkpoint/safetensors.h"
#include "engine/open_model.h"
#include "engine/render.h"
#include "ops/workspace.h"

namespace linocut {
namespace {

ModelInfo inspect_file(const fs::path& path) {
  ComponentInfo file{path.filename().string()};
  for (const auto& [name, tensor] : read_safetensors(path).tensors) {
    file.parameters += tensor.elements();
    ++file.stored_types[tensor.type_name];
  }
  return {.components = {file}};
}

}  // namespace

ModelInfo inspect(const fs::path& path) {
  if (!fs::is_directory(path) && path != "demo") return inspect_file(path);
  Observer silent;
  OpenModel open({path.string()}, silent);
  open.tokenizer();
  open.bind();
  ModelInfo info = open.info();
  const Variant& variant = open.nearest_variant();
  constexpr int kLongPrompt = 512;
  Job job{{info.side, info.side, variant.steps, variant.cfg}};
  job.prompts.resize(job.settings.guided() ? 2 : 1,
                     std::vector<int32_t>(std::min(kLongPrompt, open.model().limits().tokens)));
  PromptCache empty;
  info.working_bytes =
      working_bytes([&](Context& context) { render(context, open.model(), job, empty); });
  return info;
}

}  // namespace linocut
