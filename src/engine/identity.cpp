#include "engine/identity.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/fail.h"

namespace linocut {
namespace {

constexpr const char* kComponents[] = {"transformer", "text_encoder", "vae"};

const Family& family_of(const Config& index) {
  std::vector<std::string> classes;
  for (const Family& family : families()) {
    if (index.text("_class_name") == family.pipeline_class) return family;
    classes.push_back(family.pipeline_class);
  }
  index.refuse("_class_name", fmt::format("{}", fmt::join(classes, ", ")));
}

Config built_in(const Family& family, const Variant* variant, const std::string& name) {
  std::string text = name == Blueprint::kIndex
                         ? fmt::format(R"({{"_class_name": {:?}}})", family.pipeline_class)
                         : family.full_size.at(name);
  if (variant != nullptr && variant->configs.contains(name)) text = variant->configs.at(name);
  return {text, fmt::format("the built-in {} of {}", name, family.name)};
}

// The last part of a path or an id, spelt as variants' names are.
std::string plain_name(const fs::path& path) {
  std::string name = path.filename();
  for (char& letter : name)
    letter = letter == '_' ? '-' : std::tolower(static_cast<unsigned char>(letter));
  return name;
}

// A mirror keeps the name, under another owner.
const Variant* variant_of_base(const Family& family, const std::string& id) {
  const auto found = std::ranges::find(family.variants, plain_name(id), [](const Variant& variant) {
    return plain_name(variant.repository);
  });
  return id.empty() || found == family.variants.end() ? nullptr : &*found;
}

// The longest that the name begins with, unless the rest speaks of a distilled model.
const Variant* variant_in_name(const Family& family, const std::string& name) {
  const Variant* best = nullptr;
  for (const Variant& variant : family.variants) {
    if (variant.repository.empty() || !name.starts_with(variant.name)) continue;
    if (best == nullptr || variant.name.size() > best->name.size()) best = &variant;
  }
  return best != nullptr && name.find("turbo", best->name.size()) == std::string::npos ? best
                                                                                       : nullptr;
}

const Variant* variant_of_lone(const Family& family, const TensorSet& set, const Location& named) {
  for (const Variant* clue :
       {variant_of_base(family, set.base_model), variant_in_name(family, plain_name(named.path())),
        variant_in_name(family, plain_name(named.repository()))}) {
    if (clue != nullptr) return clue;
  }
  const Variant& first = family.variants[0];
  const auto alike = [&](const Variant& other) {
    return other.steps == first.steps && other.cfg == first.cfg;
  };
  return std::ranges::all_of(family.variants, alike) ? &first : nullptr;
}

// Encoders fit several families, so one whose published size they have comes first.
void recognize(const TensorSet& set, std::span<const Family> among, Identity& identity) {
  const Shapes shapes(set);
  for (const bool published : {true, false}) {
    for (const Family& family : among) {
      for (const char* component : kComponents) {
        const Config usual = built_in(family, nullptr, component);
        const std::optional<Config> config = family.infer(component, shapes, usual);
        if (!config || (published && config->source() != usual.source())) continue;
        identity.family = &family;
        identity.lone_component = component;
        return;
      }
    }
  }
  std::vector<std::string> names;
  for (const Family& family : among) names.push_back(family.name);
  fail("{}: its tensors are no component of {}. Name a transformer of a supported model.",
       set.origin, fmt::join(names, ", "));
}

void choose_variant(const std::string& name, Identity& identity) {
  identity.variant = find_variant(*identity.family, name);
  if (identity.variant != nullptr || name.empty()) return;
  fail("{:?} is not a variant of {}. Choose from {}.", name, identity.family->name,
       variant_names({identity.family, 1}));
}

void complete_lone(ModelFiles& files, Identity& identity) {
  const std::string component = std::exchange(identity.lone_component, "");
  const std::string origin = files.named().path().string();
  if (component != "transformer") {
    fail("{}: is a {}, and -m takes a model or its transformer. Give it with --{}.", origin,
         component, component == "vae" ? "vae" : "text-encoder");
  }
  if (files.has_base()) return;
  if (identity.variant == nullptr) {
    fail("{}: does not tell which variant of {} it is. Give --variant ({}).", origin,
         identity.family->name, variant_names({identity.family, 1}));
  }
  if (!files.is_replaced("text_encoder") || !files.is_replaced("vae") ||
      !files.is_replaced("tokenizer")) {
    files.set_base(identity.variant->repository.empty() ? identity.variant->name
                                                        : identity.variant->repository);
  }
}

Config read_config(const std::string& name, ModelFiles& files, const Identity& identity) {
  if (const auto own = files.own_config_path(name)) return Config(*own);
  const auto path = name == Blueprint::kIndex ? files.index_path() : files.base_config_path(name);
  Config usual = path ? Config(*path) : built_in(*identity.family, identity.variant, name);
  if (!files.is_replaced(name)) return usual;
  return identity.family->infer(name, Shapes(files.tensors(name)), usual).value_or(usual);
}

constexpr const char* kConfigs[] = {Blueprint::kIndex, "text_encoder", "transformer", "vae",
                                    "scheduler"};

}  // namespace

const Variant* find_variant(const Family& family, const std::string& name) {
  if (name.empty()) return nullptr;
  for (const Variant& variant : family.variants) {
    if (variant.name == name || variant.repository == name) return &variant;
  }
  return nullptr;
}

std::string variant_names(std::span<const Family> among) {
  std::vector<std::string> names;
  for (const Family& family : among) {
    for (const Variant& variant : family.variants) names.push_back(variant.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

Identity identify_synthetic(const std::string& variant) {
  for (const Family& family : families()) {
    Identity identity{&family, find_variant(family, variant)};
    if (identity.variant == nullptr) continue;
    for (const char* name : kConfigs)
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
  if (files.names_one_component()) {
    recognize(files.tensors(ModelFiles::kLone),
              files.has_base() ? std::span(identity.family, 1) : families(), identity);
    files.move_lone_to(identity.lone_component);
  }
  choose_variant(source.variant, identity);
  for (const std::string& clue : clues) {
    if (identity.variant == nullptr) identity.variant = find_variant(*identity.family, clue);
  }
  if (identity.variant == nullptr && !files.has_base() &&
      identity.lone_component == "transformer") {
    identity.variant =
        variant_of_lone(*identity.family, files.tensors("transformer"), files.named());
  }
  if (files.names_one_component() && scope == Scope::kWhole) complete_lone(files, identity);
  for (const char* name : kConfigs)
    identity.configs.emplace(name, read_config(name, files, identity));
  return identity;
}

void check_base_model(const TensorSet& transformer, const Identity& identity,
                      const std::string& repository, bool variant_given) {
  const std::string& recorded = transformer.base_model;
  if (recorded.empty() || identity.variant == nullptr ||
      plain_name(recorded) == plain_name(repository))
    return;
  const Variant* known = variant_of_base(*identity.family, recorded);
  if (known != nullptr ? known == identity.variant : variant_given) return;
  fail("{}: was made from {:?}, and the model here is {}. Use that base model{}.",
       transformer.origin, recorded, identity.variant->name,
       known != nullptr ? "" : ", or say with --variant which one it is tuned from");
}

}  // namespace linocut
