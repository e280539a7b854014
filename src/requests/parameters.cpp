#include "requests/parameters.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "requests/fields.h"
#include "sampling/sampler.h"

namespace linocut {

std::string parameters_text(const Request& request, const Settings& settings,
                            const ModelInfo& model, int strips) {
  std::string text = request.prompt + "\n";
  if (settings.guided() && !request.negative_prompt.empty()) {
    text += "Negative prompt: " + request.negative_prompt + "\n";
  }
  text += fmt::format(
      "Steps: {}, Sampler: {}, CFG scale: {}, Seed: {}, Size: {}x{}, Model: {}, RNG: {}",
      settings.steps, sampler_named(request.sampler).title, settings.cfg, request.seed,
      settings.output_width, settings.output_height,
      model.variant.empty() ? model.family : model.variant,
      request.rng == Rng::kCpu ? "CPU" : "GPU");
  Request labelled = settled(request, settings);
  for (Input* input : inputs_of(labelled)) *input = {};
  if (!request.image.empty()) labelled.strength = request.settled_strength();
  const Json given = to_fields({labelled});
  for (const Field& field : fields()) {
    const Json value = given.value(field.name, Json());
    if (field.label == nullptr || value.empty()) continue;
    text += fmt::format(", {}:", field.label);
    for (const Json& item : value) {
      text += " ";
      text += item.is_number()   ? fmt::format("{}", item.get<float>())
              : item.is_string() ? item.get<std::string>()
                                 : item.dump();
    }
  }
  if (!request.mask.empty()) text += ", Masked: yes";
  if (!request.references.empty())
    text += fmt::format(", References: {}", request.references.size());
  for (const auto& [file, weight] : request.loras) {
    text += fmt::format(", LoRA: {:?} {}", fs::path(file).stem().string(), weight);
  }
  for (const ComponentInfo& component : model.components) {
    text += fmt::format(", {}: {}", component.name, component.precision);
    if (component.eight_bit_attentions == 0) continue;
    text += fmt::format(", 8-bit attention blocks: {}", component.eight_bit_attentions);
  }
  if (strips > 1) text += fmt::format(", Tiled decode: {} strips", strips);
  std::ranges::replace(text, '\0', ' ');  // which PNG's text cannot hold
  return text + ", Version: linocut " LINOCUT_VERSION;
}

}  // namespace linocut
