#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/definition.h"

namespace linocut {

// Byte pair encoding: a word starts as bytes, and neighbours merge in order of rank.
class Bpe {
 public:
  explicit Bpe(const TokenizerDefinition& definition);

  // Appends the word's ids, in O(n log n) time.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  std::array<int32_t, 256> byte_ids_;
  std::unordered_map<uint64_t, Merge> merges_;  // by the pair of ids
};

}  // namespace linocut
