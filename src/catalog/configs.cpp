#include "catalog/configs.h"

#include <algorithm>

#include "core/fail.h"

namespace linocut {

// Encoders fit several families, so one whose published size they have comes first.
std::optional<Recognized> recognize(const TensorSet& set, std::span<const Family> among) {
  const Shapes shapes(set);
  for (const bool published : {true, false}) {
    for (const Family& family : among) {
      for (const Part& part : family.parts) {
        const Config usual = built_in(family, nullptr, part.role);
        const std::optional<Config> config = part.infer(shapes, usual);
        if (config && (!published || config->source() == usual.source()))
          return Recognized{&family, part.role};
      }
    }
  }
  return {};
}

Config built_in(const Family& family, const Variant* variant, const std::string& name) {
  std::string text = name == Blueprint::kIndex
                         ? fmt::format(R"({{"_class_name": {:?}}})", family.pipeline_class)
                     : name == kScheduler ? family.scheduler
                                          : family.part(name)->config;
  if (variant != nullptr && variant->configs.contains(name)) text = variant->configs.at(name);
  return {text, fmt::format("the built-in {} of {}", name, family.name)};
}

Config read_config(const Family& family, const Variant* variant, const std::string& name,
                   ModelFiles& files) {
  if (const auto own = files.own_config_path(name)) return Config(*own);
  const auto path = name == Blueprint::kIndex ? files.index_path() : files.base_config_path(name);
  Config usual = path ? Config(*path) : built_in(family, variant, name);
  if (!files.is_replaced(name)) return usual;
  const TensorSet& set = files.tensors(name);
  if (const auto inferred = family.part(name)->infer(Shapes(set), usual))
    return inferred->from(fmt::format("{}, with {}", set.origin, usual.origin()));
  // If it is nothing known, binding names the first tensor that it lacks.
  const std::optional<Recognized> other = recognize(set, families());
  if (!other || (other->family == &family && other->component == name)) return usual;
  fail("{}: is a {} of {}'s kind, and {} needs its own {}. Give that with {}.", set.origin,
       title_of(other->component), other->family->name, family.name, title_of(name), flag_of(name));
}

}  // namespace linocut
