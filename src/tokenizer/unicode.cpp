#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace linocut {
namespace {

// Returns the character's length in bytes, which is negative if it is invalid.
ptrdiff_t decode(std::string_view text, int32_t& code_point) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), text.size(), &code_point);
}

int combining_class(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// utf8proc_decompose orders marks by bubble sort, which takes minutes on a long run of them.
std::vector<int32_t> decompose(std::string_view text) {
  std::vector<int32_t> points;
  while (!text.empty()) {
    int32_t code_point = 0;
    text.remove_prefix(decode(text, code_point));
    std::array<int32_t, 4> parts;  // No canonical decomposition is longer.
    const auto count = utf8proc_decompose_char(code_point, parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  for (auto end = points.begin(); end != points.end();) {
    const auto marks = std::find_if(end, points.end(), combining_class);
    end = std::find_if_not(marks, points.end(), combining_class);
    std::ranges::stable_sort(marks, end, {}, combining_class);
  }
  return points;
}

}  // namespace

size_t valid_utf8_length(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    int32_t code_point = 0;
    const ptrdiff_t bytes = decode(text.substr(length), code_point);
    if (bytes < 0) break;
    length += bytes;
  }
  return length;
}

std::string to_utf8(int32_t code_point) {
  std::array<uint8_t, 4> bytes;
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code_point, bytes.data())};
}

std::string_view trimmed(std::string_view text) {
  size_t first = text.size();
  size_t end = 0;
  for (size_t at = 0; at < text.size();) {
    int32_t code_point = 0;
    const ptrdiff_t bytes = decode(text.substr(at), code_point);
    if (bytes < 0) return text;  // for the tokenizer to refuse
    const utf8proc_property_t& property = *utf8proc_get_property(code_point);
    const int direction = property.bidi_class;
    if (property.category != UTF8PROC_CATEGORY_ZS && direction != UTF8PROC_BIDI_CLASS_WS &&
        direction != UTF8PROC_BIDI_CLASS_B && direction != UTF8PROC_BIDI_CLASS_S) {
      first = std::min(first, at);
      end = at + bytes;
    }
    at += bytes;
  }
  return end == 0 ? "" : text.substr(first, end - first);
}

std::string to_nfc(std::string_view text) {
  // utf8proc 2.8 swallows this vowel after a Hangul syllable, so it starts a stretch of its own.
  constexpr int32_t kJungseongOYae = 0x11a7;
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::vector<int32_t> points = decompose(text);
  std::string composed;
  for (auto start = points.begin(); start != points.end();) {
    const auto end = std::find(start + 1, points.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*start, end - start, kCompose);
    std::for_each_n(start, count, [&](int32_t code_point) { composed += to_utf8(code_point); });
    start = end;
  }
  return composed;
}

}  // namespace linocut
