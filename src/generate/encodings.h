#pragma once

#include "generate/job.h"

namespace linocut {

// Runs the encoders, and keeps their latest few results on the host.
class Encodings {
 public:
  // Waits for the result.
  std::shared_ptr<const Posterior> posterior_of(Context& context, const Model& model,
                                                const Image& image, const std::string& digest,
                                                int strips);
  std::vector<Reference> references_of(Context& context, const Model& model, const Job& job,
                                       int strips);
  Buffer prompt_of(Context& context, const Model& model, const Job& job, const Prompt& prompt);
  std::vector<Buffer> prompts_of(Context& context, const Model& model, const Job& job);
  // Apart from prompts_of(), so that a rehearsal and its run find the same prompts here.
  void keep(Context& context, const Job& job, std::span<const Buffer> prompts);
  void forget_prompts() { prompts_ = Recent<Array>(kPrompts); }

 private:
  static constexpr int kPrompts = 8;

  Recent<Array> prompts_{kPrompts};
  Recent<Posterior> posteriors_{11};
  Recent<Sight> sights_{10};
};

Buffer upload_prompt(Context& context, const Array& encoded);

}  // namespace linocut
