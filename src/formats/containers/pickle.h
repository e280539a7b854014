#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

namespace linocut {

// The values that a pickle of protocol 2 describes. Nothing is executed: a global is only a name,
// and a call only a record. Values may be shared or form cycles, so whatever walks them must bound
// its own depth and work.
class Pickle {
 public:
  static constexpr int64_t kMaxBytes = 32 << 20;

  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    kFloat,
    kText,
    kGlobal,
    kTuple,
    kList,
    kDict,
    kCall,
    kPersistentId,
  };

  struct Value {
    Kind kind = Kind::kNone;
    int64_t integer = 0;
    double real = 0;
    std::string_view text;  // of a global or a call, the dotted name
    // A dict's are keys and values by turns. Those of a call or a persistent id are its arguments.
    std::vector<const Value*> items;
    const Value* state = nullptr;

    bool is_sequence() const { return kind == Kind::kTuple || kind == Kind::kList; }
    bool is_call(std::string_view name) const { return kind == Kind::kCall && text == name; }
    // Null unless this is a dict that has the key.
    const Value* find(std::string_view key) const;
  };

  // Refuses any global but those listed. The values point into `bytes` and `globals`.
  Pickle(std::string_view bytes, std::span<const std::string_view> globals,
         std::string_view origin);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }

 private:
  // No value owns another, so no nesting can make their destruction recurse.
  std::deque<Value> values_;
  const Value* root_;
};

}  // namespace linocut
