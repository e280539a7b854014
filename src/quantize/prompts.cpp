#include "quantize/prompts.h"

namespace linocut {
namespace {

constexpr int kVerificationPrompts = 2;  // the last ones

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

}  // namespace linocut
