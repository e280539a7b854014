#include "catalog/variants.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <regex>
#include <vector>

#include "core/file.h"
#include "core/text.h"

namespace linocut {
namespace {

// Its letters and digits, in lower case.
std::string squashed(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return lowered(name);
}

bool is_distilled(const Variant& variant) {
  constexpr int kMostSteps = 12;
  return variant.steps <= kMostSteps;
}

void resolve_name(std::string& text) {
  if (std::error_code ignored; fs::exists(text, ignored)) return;
  const std::string name = text.substr(0, text.find('@'));
  for (const Family& family : families()) {
    for (const Variant& variant : family.variants) {
      if (variant.name != name || variant.repository.empty()) continue;
      text = variant.repository + (name == text ? "@main" : text.substr(name.size()));
    }
  }
}

}  // namespace

const Variant* find_variant(const Family& family, const std::string& name) {
  if (name.empty()) return nullptr;
  for (const Variant& variant : family.variants) {
    if (variant.name == name || variant.repository == name) return &variant;
  }
  return nullptr;
}

bool is_mirror(const std::string& id, const std::string& other) {
  return !id.empty() && squashed(fs::path(id).filename()) == squashed(fs::path(other).filename());
}

const Variant* variant_of_base(const Family& family, const std::string& id) {
  const auto found = std::ranges::find_if(
      family.variants, [&](const Variant& variant) { return is_mirror(id, variant.repository); });
  return found == family.variants.end() ? nullptr : &*found;
}

// The base's name is also the family's, which tunings of any variant put after their own. So it
// counts only at the start.
const Variant* variant_in_name(const Family& family, const std::string& name) {
  const std::string letters = squashed(name);
  const Variant* best = nullptr;
  for (const Variant& variant : family.variants) {
    const size_t at = letters.find(squashed(variant.name));
    const bool is_base = std::ranges::all_of(family.variants, [&](const Variant& other) {
      return other.repository.empty() || other.name.starts_with(variant.name);
    });
    if (variant.repository.empty() || at == std::string::npos || (is_base && at > 0)) continue;
    if (best == nullptr || variant.name.size() > best->name.size()) best = &variant;
  }
  return best;
}

bool needs_other_steps(const std::string& name, const Variant* variant) {
  static const std::regex undone("(^|[^a-z])(de|un)[-_ ]?(distil|turbo)|dedistil",
                                 std::regex::icase);
  static const std::regex distilled(
      R"(turbo|distil|lightning|schnell|lcm|dmd|(^|[^a-z])rapid([^a-z]|$))"
      R"(|(^|\D)(\d\d?|few)[-_ ]?step)",
      std::regex::icase);
  if (std::regex_search(name, undone)) return variant == nullptr || is_distilled(*variant);
  return (variant == nullptr || !is_distilled(*variant)) && std::regex_search(name, distilled);
}

ModelSource with_hub_ids(ModelSource source) {
  resolve_name(source.model);
  for (auto& [component, text] : source.replacements) resolve_name(text);
  return source;
}

std::string variant_names(std::span<const Family> among) {
  std::vector<std::string> names;
  for (const Family& family : among) {
    for (const Variant& variant : family.variants) names.push_back(variant.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace linocut
