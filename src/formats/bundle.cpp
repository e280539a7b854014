#include "formats/bundle.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"

namespace linocut {

Member member_of(std::string_view name) {
  const auto after = [&](std::string_view part) {
    return name.substr(name.find(part) + part.size());
  };
  if (name.starts_with("vae.") || name.starts_with("first_stage_model.")) return {kVae, after(".")};
  // ComfyUI wraps an encoder, as in text_encoders.qwen3_4b.transformer.model.layers, and leaves the
  // first part out when it saves one alone.
  constexpr std::string_view kWrapper = ".transformer.";
  const bool listed = name.starts_with("text_encoders.") || name.starts_with("text_encoder.") ||
                      name.starts_with("cond_stage_model.") || name.starts_with("conditioner.");
  if (name.contains(kWrapper) && (listed || name.starts_with("qwen")))
    return {kTextEncoder, after(kWrapper)};
  return listed ? Member{kTextEncoder, after(".")} : Member{kTransformer, name};
}

std::set<std::string> bundled_components(const TensorSet& file) {
  std::set<std::string> components;
  for (const auto& [name, tensor] : file.tensors) components.emplace(member_of(name).component);
  return components.size() > 1 ? components : std::set<std::string>();
}

TensorSet unbundled(TensorSet file, const std::string& component) {
  const std::set<std::string> held = bundled_components(file);
  if (!held.empty() && !held.contains(component)) {
    fail("{}: holds several components, and no {}. Name a file that has one.", file.origin,
         component);
  }
  for (auto& [name, tensor] : std::exchange(file.tensors, {})) {
    const Member member = member_of(name);
    if (!held.empty() && member.component != component) continue;
    if (!file.tensors.emplace(member.name, std::move(tensor)).second) {
      fail("{}: holds tensor {:?} twice, under different prefixes. Remove one.", file.origin,
           member.name);
    }
  }
  const auto is_encoded = [](const auto& entry) { return entry.second.encoding.has_value(); };
  if (!held.empty() && std::ranges::none_of(file.tensors, is_encoded)) file.dialect.clear();
  return file;
}

}  // namespace linocut
