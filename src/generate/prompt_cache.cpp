#include "generate/prompt_cache.h"

#include <algorithm>

namespace linocut {

Buffer PromptCache::encode(Context& context, const Model& model, const Prompt& prompt) const {
  const auto entry = std::ranges::find(entries_, prompt.tokens, &Entry::tokens);
  const Array* known = entry == entries_.end() ? prompt.encoded : &entry->encoded;
  if (known == nullptr) return model.encode(context, prompt.tokens);
  return context.upload(DType::kBf16, known->shape[0], known->shape[1], [&](int64_t row, auto to) {
    std::copy_n(&known->values[row * to.size()], to.size(), to.begin());
  });
}

void PromptCache::keep(Context& context, const Prompt& prompt, const Tensor& encoded) {
  constexpr size_t kEntries = 8;
  if (context.is_rehearsal() || prompt.encoded != nullptr) return;
  // A prompt that is used again moves to the front, so a negative one outlasts any series.
  const auto found = std::ranges::find(entries_, prompt.tokens, &Entry::tokens);
  if (found != entries_.end()) return entries_.splice(entries_.begin(), entries_, found);
  entries_.push_front(
      {prompt.tokens, {{encoded.rows, encoded.cols}, context.download_floats(encoded)}});
  if (entries_.size() > kEntries) entries_.pop_back();
}

}  // namespace linocut
