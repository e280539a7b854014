#include "catalog/identity.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "catalog/companions.h"
#include "catalog/configs.h"
#include "core/fail.h"

namespace linocut {
namespace {

std::vector<std::string> config_names(const Family& family) {
  std::vector<std::string> names{Blueprint::kIndex};
  for (const Part& part : family.parts) names.push_back(part.role);
  names.emplace_back(kScheduler);
  return names;
}

const Family& family_of(const Config& index) {
  std::vector<std::string> classes;
  for (const Family& family : families()) {
    if (index.text("_class_name") == family.pipeline_class) return family;
    classes.push_back(family.pipeline_class);
  }
  index.refuse("_class_name", fmt::format("{}", fmt::join(classes, ", ")));
}

void recognize_lone(ModelFiles& files, Identity& identity) {
  const TensorSet& set = files.tensors(kTransformer);
  const auto among = files.has_base() ? std::span(identity.family, 1) : families();
  const std::optional<Recognized> found = recognize(set, among);
  if (!found) {
    std::vector<std::string> names;
    for (const Family& family : among) names.push_back(family.name);
    fail("{}: its tensors are no component of {}. Name a transformer of a supported model.",
         set.origin, fmt::join(names, ", "));
  }
  identity.family = found->family;
  identity.lone_component = found->component;
  files.move_lone_to(found->component);
}

const Variant* variant_of_lone(const Family& family, ModelFiles& files) {
  if (const Variant* recorded = variant_of_base(family, files.tensors(kTransformer).base_model))
    return recorded;
  for (const std::string& name : files.names()) {
    if (const Variant* named = variant_in_name(family, name)) return named;
  }
  const Variant& first = family.variants[0];
  const auto alike = [&](const Variant& other) {
    return other.steps == first.steps && other.cfg == first.cfg;
  };
  return std::ranges::all_of(family.variants, alike) ? &first : nullptr;
}

void choose_variant(const std::string& name, Identity& identity) {
  identity.variant = find_variant(*identity.family, name);
  if (identity.variant != nullptr || name.empty()) return;
  fail("{:?} is not a variant of {}. Choose from {}.", name, identity.family->name,
       variant_names({identity.family, 1}));
}

void take_rest_from_base(ModelFiles& files, const Variant& variant, const std::string& faults,
                         Scope scope) {
  std::vector<std::string> titles;
  std::vector<std::string> flags;
  for (const char* component : {kTextEncoder, kVae, kTokenizer}) {
    if (files.is_replaced(component)) continue;
    titles.push_back(title_of(component));
    flags.push_back(flag_of(component));
  }
  if (titles.empty()) return;
  const std::string lack = fmt::format("{}: needs the {} of {}{}.{}", files.named().path().string(),
                                       fmt::join(titles, " and "), variant.repository,
                                       files.comfy() ? ", which this ComfyUI lacks" : "", faults);
  if (scope == Scope::kLocal) fail("{}", lack);
  try {
    files.set_base(variant.repository);
  } catch (const Error& error) {
    fail("{} Give {}, or let linocut download. {}", lack, fmt::join(flags, " and "), error.what());
  }
  if (files.comfy()) files.observer().notice(lack + " Taking the rest from the hub.");
}

void complete_lone(ModelFiles& files, Identity& identity, Scope scope) {
  const std::string component = std::exchange(identity.lone_component, "");
  const std::string origin = files.named().path().string();
  if (component != kTransformer) {
    fail("{}: is a {}, and -m takes a model or its transformer. Give it with {}.", origin,
         title_of(component), flag_of(component));
  }
  files.use_bundled();
  if (files.has_base()) return;
  if (identity.variant == nullptr) {
    fail("{}: does not tell which variant of {} it is. Give --variant ({}).", origin,
         identity.family->name, variant_names({identity.family, 1}));
  }
  // The miniature is at hand, and its configs are not the published ones.
  if (identity.variant->repository.empty()) files.set_base(identity.variant->name);
  const std::string faults = find_companions(*identity.family, identity.variant, files);
  if (!files.has_base()) take_rest_from_base(files, *identity.variant, faults, scope);
}

// A variant that the user chose is not doubted.
void note_doubtful_name(const ModelSource& source, const ModelFiles& files, Identity& identity) {
  Config& index = identity.configs.at(Blueprint::kIndex);
  const std::string noted = index.text(kDoubtfulNameKey);
  std::string doubtful = noted;
  for (const std::string& name : files.names()) {
    if (needs_other_steps(name, identity.variant)) doubtful = name;
  }
  if (!source.variant.empty()) doubtful.clear();
  if (doubtful != noted) index = index.resized({{kDoubtfulNameKey, doubtful}});
}

}  // namespace

Identity identify_synthetic(const std::string& variant) {
  for (const Family& family : families()) {
    Identity identity{&family, find_variant(family, variant)};
    if (identity.variant == nullptr) continue;
    for (const std::string& name : config_names(family))
      identity.configs.emplace(name, built_in(family, identity.variant, name));
    return identity;
  }
  fail("{:?} is not a known architecture. Choose from {}.", variant, variant_names(families()));
}

Identity identify(const ModelSource& source, ModelFiles& files, Scope scope) {
  Identity identity;
  std::vector<std::string> clues;  // to the variant, the surest first
  if (const auto path = files.index_path()) {
    const Config index(*path);
    identity.family = &family_of(index);
    clues = {files.root().repository(), files.receipt() != nullptr ? files.receipt()->variant : "",
             index.text("_linocut_variant")};
  }
  if (files.names_one_component()) recognize_lone(files, identity);
  const Family& family = *identity.family;
  choose_variant(source.variant, identity);
  for (const std::string& clue : clues) {
    if (identity.variant == nullptr) identity.variant = find_variant(family, clue);
  }
  if (identity.variant == nullptr && !files.has_base() && identity.lone_component == kTransformer)
    identity.variant = variant_of_lone(family, files);
  if (files.names_one_component() && scope != Scope::kGiven) complete_lone(files, identity, scope);
  for (const std::string& name : config_names(family))
    identity.configs.emplace(name, read_config(family, identity.variant, name, files));
  note_doubtful_name(source, files, identity);
  return identity;
}

void check_base_model(const TensorSet& transformer, const Identity& identity,
                      const std::string& repository, bool variant_given) {
  const std::string& recorded = transformer.base_model;
  if (recorded.empty() || identity.variant == nullptr || is_mirror(recorded, repository)) return;
  const Variant* known = variant_of_base(*identity.family, recorded);
  if (known != nullptr ? known == identity.variant : variant_given) return;
  fail("{}: was made from {:?}, and the model here is {}. Use that base model{}.",
       transformer.origin, recorded, identity.variant->name,
       known != nullptr ? "" : ", or say with --variant which one it is tuned from");
}

}  // namespace linocut
