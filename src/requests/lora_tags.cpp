#include "requests/lora_tags.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "requests/fields.h"
#include "requests/text_input.h"

namespace linocut {
namespace {

constexpr size_t kOpening = std::string_view("<lora:").size();
constexpr size_t kMostLoras = 64;

size_t find_tag(std::string_view text) {
  for (size_t at = text.find('<'); at != text.npos; at = text.find('<', at + 1)) {
    if (text.size() - at < kOpening) break;
    for (const char* opening : {"<lora:", "<lyco:"}) {
      if (strncasecmp(&text[at], opening, kOpening) == 0) return at;
    }
  }
  return text.npos;
}

[[noreturn]] void refuse(std::string_view tag) {
  throw FieldError(
      "prompt",
      fmt::format("{:.80?} is no LoRA's tag. Write <lora:NAME> or <lora:NAME:0.8>.", tag));
}

Lora read_tag(std::string_view tag) {
  if (!tag.ends_with('>')) refuse(tag);
  const std::string_view inside = tag.substr(kOpening, tag.size() - kOpening - 1);
  const size_t colon = inside.find(':');
  Lora lora{std::string(without_blanks(inside.substr(0, colon)))};
  if (lora.file.empty()) refuse(tag);
  if (colon == inside.npos) return lora;
  const std::string_view weight = without_blanks(inside.substr(colon + 1));
  const auto [end, error] = std::from_chars(weight.begin(), weight.end(), lora.weight);
  if (error != std::errc() || end != weight.end() || !std::isfinite(lora.weight)) refuse(tag);
  return lora;
}

void add(const Lora& tagged, std::vector<Lora>& loras) {
  const auto known = std::ranges::find_if(loras, [&](const Lora& lora) {
    return lora.file == tagged.file || name_of_lora(lora.file) == tagged.file;
  });
  if (known != loras.end()) {
    known->weight = tagged.weight;
  } else if (loras.size() < kMostLoras) {
    loras.push_back(tagged);
  } else {
    throw FieldError("prompt", fmt::format("a prompt may name {} LoRAs. Name fewer.", kMostLoras));
  }
}

}  // namespace

std::string name_of_lora(const std::string& file) {
  const fs::path name = (fs::path(file) / "").parent_path().filename();
  constexpr std::string_view kExtensions[] = {".safetensors", ".sft", ".gguf", ".pt",
                                              ".pth",         ".bin", ".ckpt"};
  return std::ranges::count(kExtensions, name.extension().string()) > 0 ? name.stem() : name;
}

void take_lora_tags(Request& request) {
  if (find_tag(request.negative_prompt) != std::string::npos) {
    throw FieldError("negative_prompt",
                     "a LoRA cannot apply to the negative prompt alone. Move its tag to the "
                     "prompt, where its weight may be below 0.");
  }
  std::string_view rest = request.prompt;
  std::string words;
  for (size_t start = find_tag(rest); start != rest.npos; start = find_tag(rest)) {
    const std::string_view tag =
        rest.substr(start, std::min(rest.find('>', start), rest.size()) + 1 - start);
    add(read_tag(tag), request.loras);
    words += rest.substr(0, start);
    rest.remove_prefix(start + tag.size());
    if (words.ends_with(' ') && rest.starts_with(' ')) words.pop_back();
  }
  if (rest.size() == request.prompt.size()) return;
  request.prompt = without_blanks(words.append(rest));
  // One that stood around another.
  if (const size_t left = find_tag(request.prompt); left != std::string::npos)
    refuse(std::string_view(request.prompt).substr(left));
}

}  // namespace linocut
