#pragma once

#include <set>
#include <string>

#include "checkpoint/stored.h"

// An all-in-one checkpoint holds several components, each under a prefix.
namespace linocut {

// None if the file is one component.
std::set<std::string> bundled_components(const TensorSet& file);

// The component's tensors, named as in a file of its own. A file of one component gives that one.
TensorSet unbundled(TensorSet file, const std::string& component);

}  // namespace linocut
