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
  const Variant& variant = open.variant() != nullptr ? *open.variant() : open.family().variants[0];
  Job longest{{info.side, info.side, variant.steps, variant.cfg}};
  longest.prompts.resize(longest.settings.guided() ? 2 : 1,
                         std::vector<int32_t>(open.model().limits().tokens));
  PromptCache empty;
  info.working_bytes =
      working_bytes([&](Context& context) { render(context, open.model(), longest, empty); });
  return info;
}

}  // namespace linocut
