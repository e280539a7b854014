#include "tokenizer/splitter.h"

#include <array>
#include <cctype>

#include "core/fail.h"

namespace linocut {
namespace {

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

[[noreturn]] void fail_on_pattern(std::string_view origin, std::string_view cause) {
  fail("{}: cannot use the split pattern: {}. Use the tokenizer that came with the model.", origin,
       cause);
}

// PCRE2's \s also matches U+180E. Other syntax that the two engines read differently is refused.
std::string to_pcre2(std::string_view pattern, std::string_view origin) {
  for (const std::string_view syntax : {"&&", "[[", "(?m"}) {
    if (pattern.find(syntax) != std::string_view::npos) {
      fail_on_pattern(origin, fmt::format("{} is not supported", syntax));
    }
  }
  std::string translated;
  for (size_t i = 0; i < pattern.size(); ++i) {
    translated += pattern[i];
    if (pattern[i] != '\\' || i + 1 == pattern.size()) continue;
    const uint8_t escaped = pattern[++i];
    if (escaped == 's' || escaped == 'S') {
      translated += escaped == 's' ? "p{White_Space}" : "P{White_Space}";
    } else if (std::isalnum(escaped) &&
               std::string_view("dDfnpPrt").find(escaped) == std::string_view::npos) {
      fail_on_pattern(origin, fmt::format("\\{} is not supported", pattern[i]));
    } else {
      translated += pattern[i];
    }
  }
  return translated;
}

}  // namespace

Splitter::Splitter(std::string_view pattern, std::string origin) : origin_(std::move(origin)) {
  const std::string translated = to_pcre2(pattern, origin_);
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr));
  if (!code_) fail_on_pattern(origin_, describe(error));
  // Where the system forbids JIT, pcre2_match interprets the pattern, with the same result.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<std::string_view> Splitter::split(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<std::string_view> words;
  size_t done = 0;
  while (done < text.size()) {
    // The UTF check would read the rest of the text again for every word.
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), done, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      fail("{}: the split pattern gave up at byte {} of the prompt: {}. Shorten the prompt.",
           origin_, done, describe(result));
    }
    const size_t* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] == bounds[1]) fail_on_pattern(origin_, "it matches empty text");
    if (bounds[0] > done) words.push_back(text.substr(done, bounds[0] - done));
    words.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
    done = bounds[1];
  }
  if (done < text.size()) words.push_back(text.substr(done));
  return words;
}

}  // namespace linocut
