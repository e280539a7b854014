#include "generate/encodings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "sampling/patches.h"

namespace linocut {
namespace {

// A rehearsal makes room for computing it, whatever is known by the time of the run.
template <typename Value>
std::shared_ptr<const Value> recalled(const Context& context, Recent<Value>& recent,
                                      const std::string& key, const auto& compute) {
  return context.is_rehearsal() ? std::make_shared<const Value>(compute())
                                : recent.use(key, compute);
}

std::string key_of(const Job& job, const Prompt& prompt) {
  std::string key = fmt::format("{}", prompt.tokens);
  for (const auto& views : job.references) key += views->digest;
  return key;
}

}  // namespace

Buffer upload_prompt(Context& context, const Array& encoded) {
  return context.upload(DType::kBf16, encoded.shape[0], encoded.shape[1],
                        [&](int64_t row, auto to) {
                          std::copy_n(&encoded.values[row * to.size()], to.size(), to.begin());
                        });
}

std::shared_ptr<const Posterior> Encodings::posterior_of(Context& context, const Model& model,
                                                         const Image& image,
                                                         const std::string& digest, int strips) {
  return recalled(context, posteriors_, fmt::format("{} {}", digest, strips), [&] {
    context.progress("encode", 0, 1);
    Posterior found = model.the<LatentEncoder>().encode(context, image, strips);
    context.progress("encode", 1, 1);
    return found;
  });
}

std::vector<Reference> Encodings::references_of(Context& context, const Model& model,
                                                const Job& job, int strips) {
  std::vector<Reference> references;
  const Prompt& prompt = job.prompts[0];
  for (const auto& views : job.references) {
    const int index = references.size();
    const LatentLayout layout = model.latent_layout(size_of(views->for_vae));
    const auto latent = posterior_of(context, model, views->for_vae, views->digest, strips);
    references.push_back(
        {upload_patches(context, layout, latent->mean), layout.patches(),
         prompt.pictures[index] - index - model.dropped_of(prompt.tokens, prompt.pictures[0]),
         fmt::format("{} {}", views->digest, strips)});
  }
  return references;
}

Buffer Encodings::prompt_of(Context& context, const Model& model, const Job& job,
                            const Prompt& prompt) {
  const auto kept = prompts_.find(key_of(job, prompt));
  if (const Array* known = prompt.encoded != nullptr ? prompt.encoded : kept.get())
    return upload_prompt(context, *known);
  std::vector<Inset> insets;
  for (const auto& views : job.references) {
    insets.push_back(
        {prompt.pictures[insets.size()], recalled(context, sights_, views->digest, [&] {
           return model.the<VisionTower>().see(context, views->for_tower);
         })});
  }
  return model.encode(context, prompt.tokens, insets);
}

std::vector<Buffer> Encodings::prompts_of(Context& context, const Model& model, const Job& job) {
  std::vector<Buffer> encoded;
  encoded.reserve(job.prompts.size());
  for (const Prompt& prompt : job.prompts)
    encoded.push_back(prompt_of(context, model, job, prompt));
  return encoded;
}

// A prompt that is used again counts as new, so a negative one outlasts any series.
void Encodings::keep(Context& context, const Job& job, std::span<const Buffer> prompts) {
  for (size_t i = 0; i < prompts.size() && !context.is_rehearsal(); ++i) {
    if (job.prompts[i].encoded != nullptr) continue;
    prompts_.use(key_of(job, job.prompts[i]), [&] {
      return Array{{prompts[i].rows, prompts[i].cols}, context.download_floats(prompts[i])};
    });
  }
}

}  // namespace linocut
