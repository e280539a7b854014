#include "generate/prompt_cache.h"

#include <algorithm>

namespace linocut {

Buffer PromptCache::encode(Context& context, const Model& model,
                           const std::vector<int32_t>& tokens) const {
  const auto entry = std::ranges::find(entries_, tokens, &Entry::tokens);
  if (entry == entries_.end()) return model.encode(context, tokens);
  return context.upload(DType::kBf16, entry->values.size() / entry->width, entry->width,
                        [&](int64_t row, std::span<float> to) {
                          std::copy_n(&entry->values[row * entry->width], to.size(), to.begin());
                        });
}

void PromptCache::keep(Context& context, const std::vector<int32_t>& tokens,
                       const Tensor& encoded) {
  constexpr size_t kEntries = 8;
  if (context.is_rehearsal()) return;
  // A prompt that is used again moves to the front, so a negative one outlasts any series.
  const auto found = std::ranges::find(entries_, tokens, &Entry::tokens);
  if (found != entries_.end()) return entries_.splice(entries_.begin(), entries_, found);
  entries_.push_front({tokens, encoded.cols, context.download_floats(encoded)});
  if (entries_.size() > kEntries) entries_.pop_back();
}

}  // namespace linocut
