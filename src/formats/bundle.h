#pragma once

#include <set>
#include <string>
#include <string_view>

#include "formats/stored.h"

// An all-in-one checkpoint holds several components, each under a prefix.
namespace linocut {

struct Member {
  std::string_view component;
  std::string_view name;  // as in a file of its own
};

// Whatever no prefix claims is the transformer's, which refuses a stray tensor by name.
Member member_of(std::string_view name);

// None if the file is one component.
std::set<std::string> bundled_components(const TensorSet& file);

// The component's tensors, named as in a file of its own. A file of one component gives that one.
TensorSet unbundled(TensorSet file, const std::string& component);

}  // namespace linocut
