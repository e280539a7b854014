#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace linocut {

struct Row {
  int line = 0;                    // on which it begins
  std::vector<std::string> cells;  // without blanks at their ends
};

// Hands over each row of CSV that is not blank. It stops at a quoted cell that does not end as one
// must, and gives the line of that row.
std::optional<int> for_each_row(std::string_view text, char separator, int first_line,
                                const std::function<void(const Row&)>& take);

}  // namespace linocut
