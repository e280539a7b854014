#pragma once

#include "formats/stored.h"

namespace linocut {

// Reads sizes off a file that has no config. A name matches under any prefix, and may list others
// after a "|".
class Shapes {
 public:
  explicit Shapes(const TensorSet& set);

  bool has(std::string_view names) const { return find(names) != nullptr; }
  // Whether any tensor lies in a module of this name.
  bool has_module(std::string_view name) const;
  // As a GGUF file declares it, or "".
  const std::string& architecture() const { return architecture_; }
  // An axis below zero counts from the last. 0 if there is no such tensor or axis.
  int64_t size(std::string_view names, int axis = 0) const;
  // size(names) / size(divisor), or 0.
  int64_t ratio(std::string_view names, std::string_view divisor) const;
  // How many numbers, from 0 on, can stand in the place of "{0}".
  int64_t count(std::string_view pattern) const;

 private:
  const Shape* find(std::string_view names) const;

  std::map<std::string, Shape> by_reversed_name_;
  std::string architecture_;
};

}  // namespace linocut
