#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <string>

namespace linocut {

// The few values that were used last.
template <typename Value>
class Recent {
 public:
  using Shared = std::shared_ptr<const Value>;

  explicit Recent(size_t capacity) : capacity_(capacity) {}

  // Null if it is not here. This is no use of it.
  Shared find(const std::string& key) const {
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    return found == entries_.end() ? nullptr : found->second;
  }

  Shared use(const std::string& key, const std::function<Value()>& make) {
    Shared value = find(key);
    if (!value) value = std::make_shared<const Value>(make());
    entries_.remove_if([&](const Entry& entry) { return entry.first == key; });
    entries_.emplace_front(key, value);
    if (entries_.size() > capacity_) entries_.pop_back();
    return value;
  }

 private:
  using Entry = std::pair<std::string, Shared>;

  size_t capacity_;
  std::list<Entry> entries_;
};

}  // namespace linocut
