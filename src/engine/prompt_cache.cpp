#include "engine/prompt_cache.h"

#include <algorithm>

namespace linocut {

const PromptCache::Entry* PromptCache::find(const std::vector<int32_t>& tokens) const {
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.tokens == tokens; });
  return found == entries_.end() ? nullptr : &*found;
}

Buffer PromptCache::encode(Context& context, const Model& model,
                           const std::vector<int32_t>& tokens) const {
  const Entry* entry = find(tokens);
  if (entry == nullptr) return model.encode(context, tokens);
  return context.upload(DType::kBf16, entry->values.size() / entry->width, entry->width,
                        [&](int64_t row, std::span<float> to) {
                          std::copy_n(&entry->values[row * entry->width], to.size(), to.begin());
                        });
}

void PromptCache::keep(Context& context, const std::vector<int32_t>& tokens,
                       const Tensor& encoded) {
  constexpr size_t kEntries = 8;
  if (context.is_rehearsal() || find(tokens) != nullptr) return;
  entries_.push_front({tokens, encoded.cols, context.download_floats(encoded)});
  if (entries_.size() > kEntries) entries_.pop_back();
}

}  // namespace linocut
