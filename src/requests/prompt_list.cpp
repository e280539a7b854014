#include "requests/prompt_list.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "core/text.h"
#include "requests/fields.h"
#include "requests/spreadsheet.h"
#include "requests/text_input.h"

namespace linocut {
namespace {

// The tab comes first, so that the commas in a lone column belong to its prompts.
constexpr std::string_view kSeparators = "\t,;|";
constexpr int kMostLinesAboveHeader = 20;

bool is_one_of(const std::string& text, std::initializer_list<const char*> names) {
  return std::ranges::contains(names, lowered(text));
}

bool names_prompts(const std::string& cell) { return is_one_of(cell, {"prompt", "prompts"}); }

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// Whether it begins with these marks, spaces aside. Prompts have brackets too: "{red|blue} circle".
bool opens_with(std::string_view text, std::string_view marks) {
  return std::ranges::all_of(marks, [&](char mark) {
    const size_t at = text.find_first_not_of(" \t\n");
    if (at == text.npos || text[at] != mark) return false;
    text.remove_prefix(at + 1);
    return true;
  });
}

// No-break spaces come with text that was pasted, and are other tokens than spaces.
std::string tidied(std::string_view prompt) {
  constexpr std::string_view kNoBreak = "\u00A0";
  std::string plain;
  for (const auto part : std::views::split(without_blanks(prompt), kNoBreak))
    plain.append(plain.empty() ? "" : " ").append(part.begin(), part.end());
  return plain;
}

struct Header {
  Row row;
  char separator;
  std::string_view rest;  // of the text
};

// Titles may stand above it. In what may be a plain list, only a row of several cells can end them.
std::optional<Header> find_header(std::string_view text, bool is_table) {
  std::string_view separators = kSeparators;
  bool is_first = true;
  for (int number = 1; number <= kMostLinesAboveHeader + 1 && !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (opens_with(line, "{\"")) return {};
    if (const size_t hint = line.starts_with('"') ? 1 : 0;
        is_first && line.substr(hint).starts_with("sep=") && line.size() > hint + 4) {
      separators = line.substr(hint + 4, 1);
      continue;
    }
    bool is_prose = false;
    for (const char separator : separators) {
      Row row;
      for_each_row(line, separator, number, [&](const Row& found) { row = found; });
      if (std::ranges::any_of(row.cells, names_prompts) &&
          (is_table || is_first || row.cells.size() > 1))
        return Header{row, separator, text};
      is_prose |= std::ranges::count(row.cells, "") + 2 < std::ssize(row.cells);
    }
    if (is_prose && !is_table) return {};
    is_first = is_first && without_blanks(line).empty();
  }
  return {};
}

class List {
 public:
  using Take = std::function<void(const Json&, const std::string&)>;

  List(const fs::path& path, const Take& take)
      : name_(name_of_input(path)), extension_(path.extension()), take_(take) {}

  void read(std::string_view text) {
    const std::string_view whole = without_blanks(text);
    const std::string_view first_line = without_blanks(whole.substr(0, whole.find('\n')));
    const bool is_json = is_one_of(extension_, {".json", ".jsonl", ".ndjson"});
    const bool is_table = is_one_of(extension_, {".csv", ".tsv"}) || whole.starts_with("sep=");
    const bool is_array = first_line == "[" || whole == "[]" || opens_with(whole, "[\"") ||
                          opens_with(whole, "[{\"") || (is_json && whole.starts_with('['));
    if (is_array || first_line == "{") {
      read_json(whole);
    } else if (is_json || opens_with(whole, "{\"")) {
      read_lines(text, is_json);
    } else if (const std::optional<Header> header = find_header(text, is_table)) {
      read_table(*header);
    } else if ((is_table && !whole.empty()) || first_line.contains('\t')) {
      fail("{}: is a table with no column named prompt. Write that above the prompts.", name_);
    } else if (!read_quoted_column(text)) {
      read_lines(text, /*is_json=*/false);
    }
    if (!found_) fail("{}: has no prompts. Write one on each line.", name_);
  }

 private:
  std::string line_place(int number) const { return fmt::format("{}, line {}", name_, number); }

  void add(Json fields, const std::string& place) try {
    found_ = true;
    if (const auto prompt = fields.find("prompt"); prompt != fields.end() && prompt->is_string())
      *prompt = tidied(prompt->get_ref<const std::string&>());
    take_(fields, place);
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }

  void add_prompt(std::string_view prompt, const std::string& place) {
    if (!prompt.empty()) add({{"prompt", prompt}}, place);
  }

  void read_lines(std::string_view text, bool is_json) {
    for (int number = 1; !text.empty(); ++number) {
      const std::string_view line = without_blanks(take_line(text));
      if (line.empty()) continue;
      const std::string place = line_place(number);
      if (is_json || opens_with(line, "{\"")) {
        add(parse_json_object(line, place, "Write one whole object on each line."), place);
      } else {
        add_prompt(line, place);
      }
    }
  }

  // An array, or one object, which is how PowerShell writes an array of one.
  void read_json(std::string_view text) {
    Json items;
    try {
      items = Json::parse(text);
    } catch (const Json::exception& error) {
      fail("{}: is not valid JSON ({:.200}). Write one array, or one whole object on each line.",
           name_, error.what());
    }
    if (items.is_object()) return add(std::move(items), name_);
    int number = 0;
    for (Json& item : items) {
      const std::string place = fmt::format("{}, item {}", name_, ++number);
      if (item.is_object()) {
        add(std::move(item), place);
      } else if (item.is_string()) {
        add_prompt(without_blanks(item.get_ref<const std::string&>()), place);
      } else {
        fail("{}: must be a prompt, or an object with one.", place);
      }
    }
  }

  void read_table(const Header& header) {
    const std::vector<std::string>& names = header.row.cells;
    if (std::ranges::count_if(names, names_prompts) > 1)
      fail("{}: has two columns of prompts. Rename one.", line_place(header.row.line));
    const size_t column = std::ranges::find_if(names, names_prompts) - names.begin();
    const auto read_row = [&](const Row& row) {
      const auto& [line, cells] = row;
      if (cells == names) return;  // of files that were joined
      // A separator too many or too few would put another cell, or part of one, in its place.
      const size_t filled = cells.rend() - std::find_if_not(cells.rbegin(), cells.rend(),
                                                            std::mem_fn(&std::string::empty));
      if (filled > names.size() || cells.size() <= column) {
        fail(
            "{}: has {} cells, and the header has {}. Part them with {:?}, and quote any that "
            "holds one.",
            line_place(line), cells.size(), names.size(), header.separator);
      }
      add_prompt(cells[column], line_place(line));
    };
    if (const auto line =
            for_each_row(header.rest, header.separator, header.row.line + 1, read_row)) {
      fail(
          "{}: has a cell that begins with a quote and does not end with one. Quote all of it, and "
          "double the quotes inside.",
          line_place(*line));
    }
  }

  // A spreadsheet that saves one column as text quotes the cells with commas, quotes or line ends.
  bool read_quoted_column(std::string_view text) {
    if (!text.starts_with('"') && !text.contains("\n\"")) return false;
    std::vector<Row> rows;
    const auto keep = [&](const Row& row) { rows.push_back(row); };
    if (for_each_row(text, '\t', 1, keep) || std::ranges::any_of(rows, [](const Row& row) {
          return row.cells.size() > 1 || opens_with(row.cells[0], "{\"");
        }))
      return false;
    for (const Row& row : rows) add_prompt(row.cells[0], line_place(row.line));
    return true;
  }

  std::string name_;
  std::string extension_;
  const Take& take_;
  bool found_ = false;
};

}  // namespace

void for_each_prompt(const fs::path& path, const List::Take& take) {
  List(path, take).read(read_text(path));
}

std::vector<std::string> read_prompts(const fs::path& path) {
  std::vector<std::string> prompts;
  for_each_prompt(path, [&](const Json& fields, const std::string& /*place*/) {
    const auto prompt = fields.find("prompt");
    if (prompt == fields.end() || !prompt->is_string())
      fail("has no prompt. Give it one, as text.");
    prompts.push_back(read_series({{"prompt", *prompt}}).request.prompt);
  });
  return prompts;
}

std::string prompt_from(const std::string& text) {
  if (text != "-") return text;
  std::string prompt(without_blanks(read_text(text)));
  if (prompt.empty()) fail("standard input: is empty. Pipe a prompt in, or give one after -p.");
  return prompt;
}

}  // namespace linocut
