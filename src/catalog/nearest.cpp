#include "catalog/nearest.h"
#include "core/text.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace linocut {

size_t typing_distance(std::string_view one, std::string_view other) {
  constexpr size_t kLongestName = 255;
  const std::string a = lowered(std::string(one.substr(0, kLongestName)));
  const std::string b = lowered(std::string(other.substr(0, kLongestName)));
  const auto same = [&](size_t i, size_t j) { return a[i - 1] == b[j - 1]; };
  std::vector<size_t> row(b.size() + 1), last = row, earlier = row;
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(earlier, last);
    std::swap(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        row[j] = std::min(row[j], earlier[j - 2] + 1);
    }
  }
  return row.back();
}

std::vector<std::string> nearest_names(std::string_view name, std::vector<std::string> among,
                                       size_t count) {
  std::vector<std::pair<size_t, std::string>> ranked;
  ranked.reserve(among.size());
  for (std::string& other : among) {
    const size_t distance = typing_distance(name, other);
    ranked.emplace_back(distance, std::move(other));
  }
  std::ranges::sort(ranked);
  among.resize(std::min(count, ranked.size()));
  for (size_t i = 0; i < among.size(); ++i) among[i] = std::move(ranked[i].second);
  return among;
}

}  // namespace linocut
