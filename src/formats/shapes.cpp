#include "formats/shapes.h"

#include <fmt/format.h>

#include <algorithm>

namespace linocut {
namespace {

// So that names which end alike are neighbours. The dot makes a match begin at a whole part.
std::string reversed(std::string_view name) {
  return std::string(name.rbegin(), name.rend()) + '.';
}

}  // namespace

Shapes::Shapes(const TensorSet& set) {
  for (const auto& [name, tensor] : set.tensors) by_reversed_name_[reversed(name)] = tensor.shape;
  if (const auto found = set.metadata.find("general.architecture"); found != set.metadata.end())
    architecture_ = found->second;
}

bool Shapes::has_module(std::string_view name) const {
  const std::string part = '.' + reversed(name);
  return std::ranges::any_of(by_reversed_name_,
                             [&](const auto& entry) { return entry.first.contains(part); });
}

const Shape* Shapes::find(std::string_view names) const {
  const size_t bar = names.find('|');
  const std::string ending = reversed(names.substr(0, bar));
  const auto found = by_reversed_name_.lower_bound(ending);
  if (found != by_reversed_name_.end() && found->first.starts_with(ending)) return &found->second;
  return bar == std::string_view::npos ? nullptr : find(names.substr(bar + 1));
}

int64_t Shapes::size(std::string_view names, int axis) const {
  const Shape* shape = find(names);
  if (shape == nullptr) return 0;
  const size_t index = axis < 0 ? shape->size() + axis : axis;
  return index < shape->size() ? (*shape)[index] : 0;
}

int64_t Shapes::ratio(std::string_view names, std::string_view divisor) const {
  return size(divisor) > 0 ? size(names) / size(divisor) : 0;
}

int64_t Shapes::count(std::string_view pattern) const {
  int64_t count = 0;
  while (has(fmt::format(fmt::runtime(pattern), count))) ++count;
  return count;
}

}  // namespace linocut
