#include "requests/spreadsheet.h"

#include <csv.h>

#include <algorithm>
#include <memory>

#include "requests/text_input.h"

namespace linocut {

std::optional<int> for_each_row(std::string_view text, char separator, int first_line,
                                const std::function<void(const Row&)>& take) {
  struct State {
    Row row;
    bool ended = false;
  } state{{first_line}};
  const auto add_cell = [](void* cell, size_t size, void* state) {
    static_cast<State*>(state)->row.cells.emplace_back(
        without_blanks({static_cast<const char*>(cell), size}));
  };
  const auto end_row = [](int /*terminator*/, void* state) {
    static_cast<State*>(state)->ended = true;
  };
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 16);

  int line = first_line;
  for (size_t at = 0; at <= text.size(); ++at) {
    const char next = at < text.size() ? text[at] : '\n';
    // A quote inside a bare cell is only a character. One astray in a quoted cell would swallow
    // rows.
    csv_set_opts(&parser, CSV_REPALL_NL | (parser.quoted != 0 ? CSV_STRICT : 0));
    if (csv_parse(&parser, &next, 1, add_cell, end_row, &state) != 1) return state.row.line;
    if (next == '\n') ++line;
    if (!state.ended) continue;
    if (!std::ranges::all_of(state.row.cells, &std::string::empty)) take(state.row);
    state = {{line}};
  }
  return state.row.line == line ? std::nullopt : std::optional(state.row.line);
}

}  // namespace linocut
