#include "requests/text_input.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "core/fail.h"
#include "tokenizer/unicode.h"

namespace linocut {
namespace {

constexpr size_t kMostBytes = 256 << 20;
constexpr std::string_view kByteOrderMark = "\uFEFF";

[[noreturn]] void fail_to_read(const std::string& name) {
  // Ctrl-C, while a terminal or a pipe kept it waiting.
  if (errno == EINTR) throw Cancelled();
  fail("{}: cannot read: {}. Check the path.", name, std::strerror(errno));
}

std::string read_bytes(const fs::path& path, const std::string& name) {
  const std::unique_ptr<FILE, int (*)(FILE*)> opened(
      path == "-" ? nullptr : std::fopen(path.c_str(), "re"), std::fclose);
  FILE* stream = path == "-" ? stdin : opened.get();
  if (stream == nullptr) fail_to_read(name);
  std::string bytes;
  while (std::feof(stream) == 0) {
    char part[1 << 16];
    const size_t count = std::fread(part, 1, sizeof part, stream);
    if (std::ferror(stream) != 0) fail_to_read(name);
    if (bytes.size() + count > kMostBytes)
      fail("{}: has more than {} MiB. Check that it is the right file.", name, kMostBytes >> 20);
    bytes.append(part, count);
  }
  return bytes;
}

void refuse_documents(std::string_view bytes, const std::string& name) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PK\3\4", "a workbook or another archive (.xlsx, .ods, .docx, .zip)"},
      {"\xd0\xcf\x11\xe0", "an Office file (.xls, .doc)"},
      {"{\\rtf", "rich text (.rtf)"}};
  for (const auto& [signature, kind] : kSignatures) {
    if (bytes.starts_with(signature))
      fail("{}: is {}, not plain text. Save it as text or CSV, in UTF-8.", name, kind);
  }
}

std::string from_utf16(std::string bytes, const std::string& name) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t left = bytes.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  if (left > 0)
    fail("{}: its UTF-16 breaks off at byte {}. Save it as UTF-8.", name, bytes.size() - left);
  text.resize(text.size() - room);
  return text;
}

// Files that were joined each bring their own byte order mark.
std::string with_plain_lines(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    if (text.starts_with(kByteOrderMark)) {
      text.remove_prefix(kByteOrderMark.size());
      continue;
    }
    plain += text[0] == '\r' ? '\n' : text[0];
    text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  }
  return plain;
}

}  // namespace

std::string name_of_input(const fs::path& path) {
  return path == "-" ? "standard input" : path.string();
}

std::string read_text(const fs::path& path) {
  const std::string name = name_of_input(path);
  std::string text = read_bytes(path, name);
  refuse_documents(text, name);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    text = from_utf16(std::move(text), name);
  text = with_plain_lines(text);
  if (const size_t valid = std::min(valid_utf8_length(text), text.find('\0'));
      valid < text.size()) {
    fail("{}, line {}: is not UTF-8, but {}. Save it as UTF-8, which Excel calls \"CSV UTF-8\".",
         name, 1 + std::count(text.begin(), text.begin() + valid, '\n'),
         text[valid] == '\0'
             ? "binary, UTF-32, or UTF-16 with no byte order mark"
             : "perhaps a legacy encoding such as Windows-1252 (ANSI) or Shift JIS");
  }
  return text;
}

std::string_view without_blanks(std::string_view text) {
  // The last is the end of a file to DOS.
  constexpr std::string_view kInvisible[] = {"\u200B", "\u200C", "\u200D", "\u200E",
                                             "\u200F", "\u2060", "\x1a"};
  // Both kinds go in one pass, since they may alternate.
  const auto is_blank = [&](std::string_view character) {
    return trimmed(character).empty() || std::ranges::count(kInvisible, character) > 0;
  };
  const auto continues = [&](size_t at) { return at < text.size() && (text[at] & 0xc0) == 0x80; };
  while (!text.empty()) {
    size_t end = 1;
    while (continues(end)) ++end;
    if (!is_blank(text.substr(0, end))) break;
    text.remove_prefix(end);
  }
  while (!text.empty()) {
    size_t start = text.size() - 1;
    while (start > 0 && continues(start)) --start;
    if (!is_blank(text.substr(start))) break;
    text.remove_suffix(text.size() - start);
  }
  return text;
}

}  // namespace linocut
