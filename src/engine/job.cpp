#include "engine/job.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/fail.h"

namespace linocut {
namespace {

// Kernels count pixels in 32 bits.
constexpr int kMaxSide = 8192;
constexpr int kMaxSteps = 1000;
// Far beyond any use, and far below where a finite latent would overflow the norms unnoticed.
constexpr float kMaxGuidance = 100;
constexpr size_t kMaxPromptBytes = 1 << 20;

void check_side(std::string_view name, int side, int multiple, int largest) {
  largest = std::min(largest, kMaxSide);
  if (side >= multiple && side <= largest && side % multiple == 0) return;
  fail("a {} of {} is not possible: this model takes multiples of {} up to {}. The nearest is {}.",
       name, side, multiple, largest,
       (std::clamp(side, multiple, largest) + multiple / 2) / multiple * multiple);
}

std::vector<int32_t> tokenize(OpenModel& model, const std::string& prompt, Observer& observer) {
  if (prompt.size() > kMaxPromptBytes) {
    fail("the prompt has {} bytes, and may have {}. Shorten it.", prompt.size(), kMaxPromptBytes);
  }
  std::vector<int32_t> tokens = model.tokenizer().encode(model.model().apply_template(prompt));
  const size_t most = model.model().limits().tokens;
  if (tokens.size() > most) {
    observer.notice(
        fmt::format("a prompt of {} tokens was cut to its first {}.", tokens.size(), most));
    tokens.resize(most);
  }
  return tokens;
}

}  // namespace

Settings settle(const OpenModel& model, const Request& request) {
  const Family& family = model.family();
  const Variant* variant = model.variant();
  if (variant == nullptr && !(request.steps && request.cfg)) {
    fail(
        "{}: its files do not tell which variant of {} it is. Give --variant ({}), or both --steps "
        "and --cfg.",
        model.files().root().path().string(), family.name, variant_names({&family, 1}));
  }
  const Settings settings{
      request.width.value_or(model.side()), request.height.value_or(model.side()),
      request.steps ? *request.steps : variant->steps, request.cfg ? *request.cfg : variant->cfg};
  const Limits limits = model.model().limits();
  check_side("width", settings.width, limits.side_multiple, limits.largest.width);
  check_side("height", settings.height, limits.side_multiple, limits.largest.height);
  if (settings.steps < 1 || settings.steps > kMaxSteps) {
    fail("{} steps are not possible. Choose from 1 to {}.", settings.steps, kMaxSteps);
  }
  if (std::isnan(settings.cfg) || settings.cfg < 1 || settings.cfg > kMaxGuidance) {
    fail("a guidance scale of {} is not possible. Choose 1, which turns it off, or up to {}.",
         settings.cfg, kMaxGuidance);
  }
  return settings;
}

Job make_job(OpenModel& model, const Request& request, Observer& observer) {
  Job job{settle(model, request),
          {tokenize(model, request.prompt, observer)},
          request.seed,
          request.rng};
  if (job.settings.guided()) {
    job.prompts.push_back(tokenize(model, request.negative_prompt, observer));
  } else if (!request.negative_prompt.empty()) {
    observer.notice("the negative prompt has no effect unless --cfg is above 1.");
  }
  return job;
}

Job make_random_job(const OpenModel& model, const Request& request, int tokens) {
  const Limits limits = model.model().limits();
  if (tokens < 1 || tokens > limits.tokens) {
    fail("a prompt of {} tokens is not possible. Choose from 1 to {}.", tokens, limits.tokens);
  }
  Job job{.settings = settle(model, request), .seed = request.seed};
  job.prompts.resize(job.settings.guided() ? 2 : 1, std::vector<int32_t>(tokens));
  std::mt19937 random(request.seed);
  for (auto& prompt : job.prompts) {
    std::generate(prompt.begin(), prompt.end(), [&] { return random() % limits.vocabulary; });
  }
  return job;
}

}  // namespace linocut
