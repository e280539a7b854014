// The parts are a text, tokenizer.json, tokenizer_config.json, vocab.json and merges.txt.

#include "tokenizer/tokenizer.h"

#include <cstdlib>

#include "harness.h"

namespace linocut::fuzz {

void run(std::string_view input) {
  const auto parts = split(input, 5);
  put("tokenizer.json", parts[1]);
  put("tokenizer_config.json", parts[2]);
  put("vocab.json", parts[3]);
  const Tokenizer tokenizer(put("merges.txt", parts[4]).parent_path());
  for (const int32_t id : tokenizer.encode(parts[0])) {
    // An id is used as a row of the embedding table.
    if (id < 0 || id >= tokenizer.vocabulary_size()) std::abort();
  }
}

}  // namespace linocut::fuzz
