#include "generate/job.h"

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

void check_side(std::string_view name, int side, const Model& model, int most_cells) {
  const int multiple = model.side_multiple;
  const int largest = std::min(most_cells * model.cell_side(), kMaxSide);
  if (side >= multiple && side <= largest && side % multiple == 0) return;
  fail("a {} of {} is not possible: this model takes multiples of {} up to {}. The nearest is {}.",
       name, side, multiple, largest,
       (std::clamp(side, multiple, largest) + multiple / 2) / multiple * multiple);
}

int settle_steps(const OpenModel& model, std::optional<int> asked) {
  const int fixed = model.model().fixed_steps;
  const int steps = asked.value_or(fixed > 0 ? fixed : model.nearest_variant().steps);
  if (fixed > 0 && steps != fixed) {
    fail("{} steps are not possible: this model comes with a schedule of {}. Leave out --steps.",
         steps, fixed);
  }
  if (steps < 1 || steps > kMaxSteps) {
    fail("{} steps are not possible. Choose from 1 to {}.", steps, kMaxSteps);
  }
  return steps;
}

// Refuses to take the variant's steps and guidance where they may not be the model's.
void require_usual_steps(const OpenModel& model, const Request& request) {
  const Variant* variant = model.variant();
  const std::span<const Family> family(&model.family(), 1);
  if (variant == nullptr) {
    fail(
        "{}: its files do not tell which variant of {} it is. Give --variant ({}), or both --steps "
        "and --cfg.",
        model.files().root().path().string(), family[0].name, variant_names(family));
  }
  const auto check = [&](const std::string& name, bool is_model) {
    if (name.empty() || !needs_other_steps(name, variant)) return;
    fail(
        "{}: its name speaks of distilling, so {}'s {} steps may not suit it. Give both --steps "
        "and --cfg{}.",
        name, variant->name, variant->steps,
        is_model ? fmt::format(", or --variant ({})", variant_names(family)) : "");
  };
  check(model.configs().at(Blueprint::kIndex).text(kDoubtfulNameKey), /*is_model=*/true);
  for (const Lora& lora : request.loras) {
    if (lora.weight != 0) check(fs::path(lora.file).filename(), /*is_model=*/false);
  }
}

std::vector<int> settle_skips(const OpenModel& model, const Request& request) {
  const auto& usual = model.model().usual_skips;
  std::vector<int> skips = request.uncond_skip_layers.value_or(usual.value_or(std::vector<int>()));
  if (!skips.empty() && !usual) {
    fail("{} runs every block in both passes. Leave out --uncond-skip-layers.",
         model.family().name);
  }
  const int depth = model.model().the<Transformer>().depth;
  for (const int block : skips) {
    if (block < 0 || block >= depth)
      fail("there is no block {} to skip. Choose from 0 to {}.", block, depth - 1);
  }
  return skips;
}

void warn_of_untrained_size(const TrainedSizes& trained, const Settings& size, Observer& observer) {
  const auto inside = [&](double side) {
    return side >= trained.least_side && side <= trained.most_side;
  };
  if (trained.by_area ? inside(std::sqrt(1.0 * size.width * size.height))
                      : inside(size.width) && inside(size.height)) {
    return;
  }
  observer.notice(fmt::format(
      "{0}x{1} is outside the sizes that this model was made for ({2} from {3}x{3} to {4}x{4}), "
      "so the picture may be poor.",
      size.width, size.height, trained.by_area ? "areas" : "sides", trained.least_side,
      trained.most_side));
}

void add_prompt(Job& job, OpenModel& model, const std::string& prompt, Observer& observer) {
  std::vector<int32_t> tokens = model.tokenizer().encode(model.model().apply_template(prompt));
  const size_t most = model.model().most_tokens();
  if (tokens.size() > most) {
    observer.notice(
        fmt::format("a prompt of {} tokens was cut to its first {}.", tokens.size(), most));
    job.cut_tokens += tokens.size() - most;
    tokens.resize(most);
  }
  job.prompts.push_back(std::move(tokens));
}

}  // namespace

Settings settle(const OpenModel& model, const Request& request) {
  const Family& family = model.family();
  const Variant* variant = model.variant();
  const std::optional<float> cfg =
      request.guidance_scale ? family.cfg_of(*request.guidance_scale) : request.cfg;
  if (!(request.steps && cfg)) require_usual_steps(model, request);
  Settings settings{request.width.value_or(model.side()), request.height.value_or(model.side()),
                    settle_steps(model, request.steps), cfg ? *cfg : variant->cfg,
                    settle_skips(model, request)};
  const size_t bytes = std::max(request.prompt.size(), request.negative_prompt.size());
  if (bytes > kMaxPromptBytes)
    fail("the prompt has {} bytes, and may have {}. Shorten it.", bytes, kMaxPromptBytes);
  const Grid largest = model.model().the<Transformer>().largest;
  check_side("width", settings.width, model.model(), largest.width);
  check_side("height", settings.height, model.model(), largest.height);
  if (std::isnan(settings.cfg) || settings.cfg < 1 || settings.cfg > kMaxGuidance) {
    const float offset = request.guidance_scale ? family.cfg_of(1) - 1 : 0;
    fail("a guidance scale of {} is not possible. Choose {}, which turns it off, or up to {}.",
         settings.cfg - offset, 1 - offset, kMaxGuidance - offset);
  }
  return settings;
}

Job make_job(OpenModel& model, const Request& request, Observer& observer) {
  const Family& family = model.family();
  Job job{request, settle(model, request), {}, family.truncates_pixels};
  add_prompt(job, model, request.prompt, observer);
  warn_of_untrained_size(model.nearest_variant().trained, job.settings, observer);
  if (job.settings.guided()) {
    const std::string& negative = request.negative_prompt;
    add_prompt(job, model, negative.empty() ? family.negative_prompt : negative, observer);
  } else if (!request.negative_prompt.empty()) {
    observer.notice("the negative prompt has no effect unless --cfg is above 1.");
  }
  return job;
}

Job make_random_job(const OpenModel& model, const Request& request, int tokens) {
  const int most = model.model().the<Transformer>().longest_text;
  const int vocabulary = model.model().the<TextEncoder>().vocabulary();
  if (tokens < 1 || tokens > most) {
    fail("a prompt of {} tokens is not possible. Choose from 1 to {}.", tokens, most);
  }
  Job job{request, settle(model, request)};
  const auto draw = [&](uint64_t seed) {
    std::mt19937 random(seed);
    job.prompts.emplace_back(model.model().dropped_tokens + tokens);
    std::ranges::generate(job.prompts.back(), [&] { return random() % vocabulary; });
  };
  draw(request.seed);
  // As in real use, the negative prompt stays the same.
  if (job.settings.guided()) draw(std::mt19937::max());
  return job;
}

}  // namespace linocut
