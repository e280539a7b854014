#pragma once

#include <list>

#include "models/model.h"

namespace linocut {

// The encoder's output for the latest few prompts, kept on the host.
class PromptCache {
 public:
  Buffer encode(Context& context, const Model& model, const std::vector<int32_t>& tokens) const;
  // Apart from encode(), so that a rehearsal and its run find the same prompts here.
  void keep(Context& context, const std::vector<int32_t>& tokens, const Tensor& encoded);

 private:
  struct Entry {
    std::vector<int32_t> tokens;
    int64_t width;
    std::vector<float> values;
  };

  std::list<Entry> entries_;
};

}  // namespace linocut
