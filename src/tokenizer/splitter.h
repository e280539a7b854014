#pragma once

#include <pcre2.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace linocut {

// Cuts text into the words that merges stay within.
class Splitter {
 public:
  // `pattern` is in Oniguruma's syntax, as in tokenizer.json. Errors name the file `origin`.
  Splitter(std::string_view pattern, std::string origin);

  // Every match, and every stretch between matches. `text` must be valid UTF-8.
  std::vector<std::string_view> split(std::string_view text) const;

 private:
  std::string origin_;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

}  // namespace linocut
