#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace linocut {

// How many letters must be added, dropped, changed or swapped. Case does not count.
size_t typing_distance(std::string_view a, std::string_view b);

// The `count` that are most like the name, the nearest first.
std::vector<std::string> nearest_names(std::string_view name, std::vector<std::string> among,
                                       size_t count);

}  // namespace linocut
