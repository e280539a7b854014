#pragma once

#include <list>

#include "generate/job.h"

namespace linocut {

// The encoder's output for the latest few prompts, kept on the host.
class PromptCache {
 public:
  Buffer encode(Context& context, const Model& model, const Prompt& prompt) const;
  // Apart from encode(), so that a rehearsal and its run find the same prompts here.
  void keep(Context& context, const Prompt& prompt, const Tensor& encoded);

 private:
  struct Entry {
    std::vector<int32_t> tokens;
    Array encoded;
  };

  std::list<Entry> entries_;
};

}  // namespace linocut
