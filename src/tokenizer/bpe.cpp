#include "tokenizer/bpe.h"

#include <queue>

#include "core/fail.h"
#include "tokenizer/unicode.h"

namespace linocut {
namespace {

constexpr int32_t kNone = -1;

// One token of a word, in a list linked by byte positions.
struct Symbol {
  int32_t id;
  int32_t previous;
  int32_t next;
};

struct Candidate {
  int32_t rank;
  int32_t position;
  int32_t id;
  uint64_t pair;

  bool operator>(const Candidate& other) const {
    return rank != other.rank ? rank > other.rank : position > other.position;
  }
};

uint64_t pair_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

// Vocabularies spell these bytes as in Latin-1, and the others, in order, as U+0100 and up.
bool is_visible(int byte) { return (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad); }

}  // namespace

Bpe::Bpe(const TokenizerDefinition& definition) {
  const auto id_of = [&](const std::string& token, const std::string& file) {
    const auto found = definition.vocabulary.find(token);
    if (found == definition.vocabulary.end()) {
      fail("{}: the token '{:.100}' is missing from the vocabulary. Download the tokenizer again.",
           file, token);
    }
    return found->second;
  };
  int32_t stand_in = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] =
        id_of(to_utf8(is_visible(byte) ? byte : stand_in++), definition.vocabulary_file);
  }
  const std::string& file = definition.merges_file;
  merges_.reserve(definition.merges.size());
  int32_t rank = 0;
  for (const auto& [left, right] : definition.merges) {
    merges_[pair_of(id_of(left, file), id_of(right, file))] = {rank++, id_of(left + right, file)};
  }
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  // A symbol that merges with nothing closes the list.
  const auto end = static_cast<int32_t>(word.size());
  std::vector<Symbol> symbols(end + 1, {kNone, kNone, end});
  for (int32_t i = 0; i < end; ++i) {
    symbols[i] = {byte_ids_[static_cast<uint8_t>(word[i])], i - 1, i + 1};
  }
  const auto pair_at = [&](int32_t position) {
    return pair_of(symbols[position].id, symbols[symbols[position].next].id);
  };
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](int32_t position) {
    const auto found = merges_.find(pair_at(position));
    if (found == merges_.end()) return;
    queue.push({found->second.rank, position, found->second.id, found->first});
  };

  for (int32_t i = 0; i + 1 < end; ++i) consider(i);
  while (!queue.empty()) {
    const Candidate best = queue.top();
    queue.pop();
    // An earlier merge may have taken either symbol.
    if (pair_at(best.position) != best.pair) continue;
    Symbol& left = symbols[best.position];
    Symbol& right = symbols[left.next];
    left.id = best.id;
    left.next = right.next;
    right.id = kNone;
    symbols[left.next].previous = best.position;
    if (left.previous != kNone) consider(left.previous);
    consider(best.position);
  }
  for (int32_t i = 0; i != end; i = symbols[i].next) ids.push_back(symbols[i].id);
}

}  // namespace linocut
