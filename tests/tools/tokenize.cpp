// linocut_test_tokenize TOKENIZER
// Prints the vocabulary size, then a line of ids for each text on standard input. The byte 0xff,
// which UTF-8 never uses, ends each text.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <string>

#include "linocut/error.h"
#include "tokenizer/tokenizer.h"

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const linocut::Tokenizer tokenizer(argv[1]);
  fmt::print("{}\n", tokenizer.vocabulary_size());
  for (std::string text; std::getline(std::cin, text, '\xff');) {
    fmt::print("{}\n", fmt::join(tokenizer.encode(text), " "));
  }
} catch (const linocut::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
