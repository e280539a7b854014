#include "engine/prompts.h"

#include "core/fail.h"
#include "tokenizer/unicode.h"

namespace linocut {
namespace {

constexpr int kVerificationPrompts = 2;  // the last ones
constexpr const char* kBlanks = " \t\v\f";

std::vector<std::string> all_prompts(const OpenModel& model) {
  if (model.variant() != nullptr && !model.variant()->prompts.empty())
    return model.variant()->prompts;
  return {
      "Close-up portrait of an old fisherman with a grey beard, in a yellow raincoat, overcast "
      "light, "
      "shallow depth of field, fine skin texture",
      "A bakery window at night with a neon sign that reads \"OPEN 24 HOURS\", rain on the glass, "
      "reflections of passing cars",
      "一位年轻女子穿着红色汉服，站在雪中的古塔前，手持灯笼，柔和的光线，电影感",
      "cat",
      "Flat vector poster of a mountain lake at sunrise, three colours, bold geometric shapes, "
      "white border",
      "Aerial photograph of terraced rice fields and a winding river, morning mist, tiny farmers, "
      "very high detail",
      "Oil painting of a crowded market in a harbour town, thick brush strokes, warm evening sun",
      "Studio photo of a steel wristwatch on black velvet, macro lens, sharp highlights, dark "
      "background",
      "A red fox crossing a wooden footbridge in an autumn forest, golden hour",
      "Two children reading a book titled \"Sea Stories\" under a blanket, watercolour "
      "illustration"};
}

}  // namespace

std::vector<std::string> calibration_prompts(const OpenModel& model) {
  const std::vector<std::string> all = all_prompts(model);
  return {all.begin(), all.end() - kVerificationPrompts};
}

std::vector<std::string> verification_prompts(const OpenModel& model) {
  const std::vector<std::string> all = all_prompts(model);
  return {all.end() - kVerificationPrompts, all.end()};
}

std::vector<Line> read_lines(const fs::path& path) {
  const std::string text = read_file(path);
  if (const size_t valid = std::min(valid_utf8_length(text), text.find('\0'));
      valid < text.size()) {
    fail("{}: is not UTF-8 text at byte {}. Save it as UTF-8.", path.string(), valid);
  }
  std::vector<Line> lines;
  std::string_view rest = text;
  for (int number = 1; !rest.empty(); ++number) {
    // Files that were joined each bring their own mark.
    if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : !rest.empty());
    const size_t first = line.find_first_not_of(kBlanks);
    if (first == line.npos) continue;
    lines.push_back(
        {number, std::string(line.substr(first, line.find_last_not_of(kBlanks) + 1 - first))});
  }
  if (lines.empty()) fail("{}: has no prompts. Write one on each line.", path.string());
  return lines;
}

std::vector<std::string> read_prompts(const fs::path& path) {
  std::vector<std::string> prompts;
  for (Line& line : read_lines(path)) prompts.push_back(std::move(line.text));
  return prompts;
}

}  // namespace linocut
