#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <regex>
#include <span>

#include "core/components.h"
#include "core/fail.h"
#include "core/text.h"
#include "linocut/pipeline.h"

namespace linocut {
namespace {

int index_of(std::string_view value, std::span<const std::string_view> choices,
             std::string_view name) {
  const auto found = std::ranges::find(choices, value);
  if (found == choices.end())
    fail("{} cannot be {:?}. Choose one of {}.", name, value, fmt::join(choices, ", "));
  return found - choices.begin();
}

int64_t bytes_in(const std::string& size) {
  static const std::regex form(R"((\d{1,15}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?)",
                               std::regex::icase);
  std::smatch parts;
  if (size.size() > 32 || !std::regex_match(size, parts, form))
    fail("{:?} is not an amount of memory. Write it as in 8G, 7.5G, 7500M or 8GiB.", size);
  double bytes = 0;
  std::from_chars(&*parts[1].first, &*parts[1].first + parts[1].length(), bytes);
  if (parts[2].matched) {
    const size_t power = 1 + std::string_view("kmgt").find(lowered(parts[2]));
    bytes *= std::pow(parts[3].length() > 0 ? 1024 : 1000, power);
  }
  return std::llround(std::min(bytes, 1e18));
}

}  // namespace

void set_option(PipelineOptions& options, const std::string& name, const std::string& value) {
  constexpr std::string_view kAttentions[] = {"measured", "8", "16"};
  constexpr std::string_view kVaeTypes[] = {"bf16", "fp32"};
  if (name == "device") {
    options.device = value;
  } else if (name == "variant") {
    options.source.variant = value;
  } else if (std::ranges::contains(kReplaceable, name)) {
    options.source.replacements[name] = value;
  } else if (name == "quantize") {
    options.quantization.transformer = static_cast<Scheme>(index_of(value, kSchemeNames, name));
  } else if (name == "text_encoder_scheme") {
    options.quantization.text_encoder = static_cast<Scheme>(index_of(value, kSchemeNames, name));
  } else if (name == "attention") {
    options.attention = static_cast<AttentionBits>(index_of(value, kAttentions, name));
  } else if (name == "vae_dtype") {
    options.source.vae_in_f32 = index_of(value, kVaeTypes, name) == 1;
  } else if (name == "vram_limit") {
    options.memory_limit = bytes_in(value);
  } else {
    fail(
        "{:?} is not an option. Choose from device, variant, transformer, text_encoder, vae, "
        "tokenizer, quantize, text_encoder_scheme, attention, vae_dtype and vram_limit.",
        name);
  }
}

}  // namespace linocut
