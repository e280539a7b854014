#include "generate/job.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "core/fail.h"
#include "hash/digest.h"
#include "image/input.h"
#include "sampling/sampler.h"
#include "sampling/schedulers.h"

namespace linocut {
namespace {

// Kernels count pixels in 32 bits.
constexpr int kMaxSide = 8192;
constexpr int kMaxSteps = 1000;
// Far beyond any use, and far below where a finite latent would overflow the norms unnoticed.
constexpr float kMaxGuidance = 100;
constexpr float kMaxShift = 100;
constexpr int kUsualStride = 3;
constexpr int kMaxStride = 10;
constexpr size_t kMaxPromptBytes = 1 << 20;

void check_side(std::string_view name, int side, const Model& model, int most_cells) {
  const int multiple = model.side_multiple;
  const int largest = std::min(most_cells * model.cell_side(), kMaxSide);
  if (side >= multiple && side <= largest && side % multiple == 0) return;
  fail("a {} of {} is not possible: this model takes multiples of {} up to {}. The nearest is {}.",
       name, side, multiple, largest,
       (std::clamp(side, multiple, largest) + multiple / 2) / multiple * multiple);
}

void check_length(const std::string& prompt) {
  if (prompt.size() > kMaxPromptBytes)
    fail("the prompt has {} bytes, and may have {}. Shorten it.", prompt.size(), kMaxPromptBytes);
}

bool has_own_schedule(const Request& request) {
  return request.sigmas.empty() && (request.scheduler.empty() || request.scheduler == kOwnSchedule);
}

int steps_in_sigmas(const Request& request) {
  if (request.steps || request.shift || !request.scheduler.empty())
    fail("sigmas take the place of steps, scheduler and shift. Give one or the others.");
  const std::vector<float>& sigmas = request.sigmas;
  const auto falls = [](float a, float b) { return a > b; };
  if (!(sigmas[0] > 0 && sigmas[0] <= 1 && sigmas.back() >= 0) ||
      std::ranges::adjacent_find(sigmas, std::not_fn(falls)) != sigmas.end())
    fail("sigmas must each be below the one before, from at most 1 to 0. Correct the list.");
  return sigmas.size() - (sigmas.back() == 0 ? 1 : 0);
}

int settle_steps(const OpenModel& model, const Request& request) {
  const int fixed = model.model().fixed_steps;
  const int steps = !request.sigmas.empty()
                        ? steps_in_sigmas(request)
                        : request.steps.value_or(fixed > 0 ? fixed : model.nearest_variant().steps);
  if (fixed > 0 && steps != fixed && has_own_schedule(request)) {
    fail(
        "{} steps are not possible: this model comes with a schedule of {}. Leave out --steps, or "
        "choose a --scheduler.",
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

void warn_of_untrained_size(const TrainedSizes& trained, Grid size, std::string_view what,
                            Observer& observer) {
  const auto inside = [&](double side) {
    return side >= trained.least_side && side <= trained.most_side;
  };
  if (trained.by_area ? inside(std::sqrt(1.0 * size.width * size.height))
                      : inside(size.width) && inside(size.height)) {
    return;
  }
  observer.notice(fmt::format(
      "{0}x{1}{5} is outside the sizes that this model was made for ({2} from {3}x{3} to {4}x{4}), "
      "so the picture may be poor.",
      size.width, size.height, trained.by_area ? "areas" : "sides", trained.least_side,
      trained.most_side, what));
}

void check_array(const Array& array, std::string_view what, bool fits, std::string_view shape) {
  if (!fits || element_count(array.shape) != std::ssize(array.values))
    fail("{} has the shape {}, and this model needs {}.", what, array.shape, shape);
  if (!std::ranges::all_of(array.values, [](float value) { return std::isfinite(value); }))
    fail("{} has values that are not finite.", what);
}

std::vector<double> whole_schedule(const Model& model, const Request& request,
                                   const Settings& settings) {
  if (!request.sigmas.empty()) {
    std::vector<double> levels(request.sigmas.begin(), request.sigmas.begin() + settings.steps);
    levels.push_back(0);
    return levels;
  }
  const Grid latent = model.latent_layout({settings.width, settings.height}).grid;
  const double shift = request.shift ? *request.shift : model.shift.factor(latent.cells());
  return has_own_schedule(request) ? model.sigmas(settings.steps, shift)
                                   : scheduled(request.scheduler, settings.steps, shift);
}

Shortcut shortcut_of(const Model& model, const Request& request, const Settings& settings) {
  const int stride = request.fast_stride.value_or(kUsualStride);
  if (stride < 2 || stride > kMaxStride)
    fail("a stride of {} is not possible. Choose from 2 to {}.", stride, kMaxStride);
  if (!request.fast) return {};
  const std::vector<double> levels = levels_of(model, request, settings);
  if (std::ssize(levels) > Shortcut::kLeastStepsToSkip) {
    if (sampler_named(request.sampler).adds_noise) {
      fail("--fast cannot skip steps of {}, which adds noise at each. Choose another sampler.",
           request.sampler);
    }
    return {stride};
  }
  // A source has detail to keep, and a reference's places must match the result's.
  if (!request.image.empty() || !request.references.empty()) return {};
  const auto halved = [&](int side) -> int { return round_up(side / 2, model.side_multiple); };
  return {1, steps_to_draw_coarsely(levels), {halved(settings.width), halved(settings.height)}};
}

// Settles the request, and reads its pictures.
Job begin_job(OpenModel& model, const Request& given, Observer& observer, PictureCache* cache) {
  Job job{given};
  Request& request = job.request;
  for (Input* input : {&request.image, &request.mask}) *input = held(*input);
  for (Input& input : request.references) input = held(input);
  job.settings = settle(model, request);
  job.shortcut = shortcut_of(model.model(), request, job.settings);
  PictureCache unshared;
  PictureCache& pictures = cache != nullptr ? *cache : unshared;
  const Framing framing = frame(model, request);
  if (!request.image.empty())
    job.canvas = pictures.canvas_for(model.model(), request, framing, observer);
  const std::string own_settings = fmt::format("Seed: {}, Size: {}x{},", request.seed,
                                               framing.output.width, framing.output.height);
  for (const Input& input : request.references) {
    const auto& views = job.references.emplace_back(
        pictures.views_of(model.model(), input, framing.references[job.references.size()]));
    // From the noise that drew it, a picture comes back oversharpened and not edited.
    if (views->parameters.contains(own_settings))
      request.seed = xxh3_of(std::as_bytes(std::span(views->digest)), given.seed);
  }
  for (const std::string& reader : readers_for(job)) model.add_reader(reader);
  return job;
}

}  // namespace

void check_size(const Model& model, Grid image) {
  check_side("width", image.width, model, model.the<Transformer>().largest.width);
  check_side("height", image.height, model, model.the<Transformer>().largest.height);
}

Settings settle(const OpenModel& model, const Request& request) {
  const Family& family = model.family();
  const Variant* variant = model.variant();
  const std::optional<float> cfg =
      request.guidance_scale ? family.cfg_of(*request.guidance_scale) : request.cfg;
  if (!cfg || (!request.steps && request.sigmas.empty())) require_usual_steps(model, request);
  const Framing framing = frame(model, request);
  Settings settings{framing.drawn.width,          framing.drawn.height,
                    settle_steps(model, request), cfg ? *cfg : variant->cfg,
                    settle_skips(model, request), framing.output.width,
                    framing.output.height};
  check_length(request.prompt);
  check_length(request.negative_prompt);
  check_size(model.model(), {settings.width, settings.height});
  if (request.shift && !(*request.shift >= 1 / kMaxShift && *request.shift <= kMaxShift))
    fail("a shift of {} is not possible. Choose from {} to {}.", *request.shift, 1 / kMaxShift,
         kMaxShift);
  sampler_named(request.sampler);
  levels_of(model.model(), request, settings);
  shortcut_of(model.model(), request, settings);
  if (std::isnan(settings.cfg) || settings.cfg < 1 || settings.cfg > kMaxGuidance) {
    const float offset = request.guidance_scale ? family.cfg_of(1) - 1 : 0;
    fail("a guidance scale of {} is not possible. Choose {}, which turns it off, or up to {}.",
         settings.cfg - offset, 1 - offset, kMaxGuidance - offset);
  }
  return settings;
}

std::vector<double> levels_of(const Model& model, const Request& request,
                              const Settings& settings) {
  std::vector<double> levels = whole_schedule(model, request, settings);
  if (request.image.empty()) return levels;
  const double steps = levels.size() - 1;
  const double strength = request.settled_strength();
  levels.erase(levels.begin(), levels.begin() + static_cast<int>(steps - steps * strength));
  return levels;
}

std::vector<std::string> readers_for(const Job& job) {
  if (!job.references.empty()) return {kVaeEncoder, kVisionTower};
  return job.request.image.empty() ? std::vector<std::string>()
                                   : std::vector<std::string>{kVaeEncoder};
}

void check_encoded(const Model& model, const Array& prompt) {
  const auto& transformer = model.the<Transformer>();
  const Shape& shape = prompt.shape;
  check_array(
      prompt, "the encoded prompt",
      shape.size() == 2 && shape[0] > 0 && shape[0] <= transformer.longest_text &&
          shape[1] == transformer.text_width,
      fmt::format("[1 to {} tokens, {}]", transformer.longest_text, transformer.text_width));
}

Grid check_latent(const Model& model, const Array& latent) {
  const auto& transformer = model.the<Transformer>();
  const Shape& shape = latent.shape;
  const auto is_side = [](int64_t side) { return side > 0 && side <= kMaxSide; };
  check_array(latent, "the latent",
              shape.size() == 3 && shape[0] == transformer.latent_channels && is_side(shape[1]) &&
                  is_side(shape[2]),
              fmt::format("[{}, height, width]", transformer.latent_channels));
  const int factor = model.the<Autoencoder>().enlargement();
  const Grid image{static_cast<int>(shape[2]) * factor, static_cast<int>(shape[1]) * factor};
  check_size(model, image);
  return image;
}

void add_prompt(Job& job, OpenModel& model, const std::string& prompt, Observer& observer) {
  check_length(prompt);
  const int references = job.references.size();
  std::vector<int32_t> tokens = model.tokenizer().encode(
      references > 0 ? model.model().editor()->apply_template(prompt, references)
                     : model.model().apply_template(prompt));
  const size_t most = model.model().most_tokens();
  if (tokens.size() > most) {
    observer.notice(
        fmt::format("a prompt of {} tokens was cut to its first {}.", tokens.size(), most));
    job.cut_tokens += tokens.size() - most;
    tokens.resize(most);
  }
  std::vector<int> pictures;
  const std::vector<int32_t> placeholder =
      model.tokenizer().encode(references > 0 ? Editor::kPlaceholder : "");
  for (int i = 0; i < std::ssize(tokens) && std::ssize(pictures) < references; ++i) {
    if (placeholder == std::vector{tokens[i]}) pictures.push_back(i);
  }
  if (std::ssize(pictures) < references ||
      (references > 0 && pictures[0] <= model.model().dropped_of(tokens, pictures[0])))
    fail("the tokenizer has no place for pictures. Give the model's own with --tokenizer.");
  job.prompts.push_back({std::move(tokens), nullptr, std::move(pictures)});
}

Job make_job(OpenModel& model, const Request& request, Observer& observer, const Array& prompt,
             const Array& negative, PictureCache* cache) {
  const Family& family = model.family();
  Job job = begin_job(model, request, observer, cache);
  const auto add = [&](const std::string& text, const Array& encoded) {
    if (encoded.shape.empty()) return add_prompt(job, model, text, observer);
    if (!job.references.empty())
      fail("references are encoded with their prompt. Give that as text.");
    check_encoded(model.model(), encoded);
    job.prompts.push_back({.encoded = &encoded});
  };
  add(request.prompt, prompt);
  const TrainedSizes& trained = model.nearest_variant().trained;
  warn_of_untrained_size(trained, {job.settings.width, job.settings.height}, "", observer);
  if (job.shortcut.coarse_steps > 0) {
    warn_of_untrained_size(trained, job.shortcut.coarse, ", at which --fast starts,", observer);
  } else if (request.fast && job.shortcut.stride == 1) {
    observer.notice(fmt::format(
        "--fast saves nothing here. It skips steps where there are {} or more, and starts at half "
        "the size only from text alone and from high noise.",
        Shortcut::kLeastStepsToSkip));
  }
  if (request.fast_stride && job.shortcut.stride == 1)
    observer.notice("--fast-stride has no effect unless --fast skips steps.");
  if (job.settings.guided()) {
    add(request.negative_prompt.empty() ? family.negative_prompt : request.negative_prompt,
        negative);
  } else if (!request.negative_prompt.empty() || !negative.shape.empty()) {
    observer.notice("the negative prompt has no effect unless --cfg is above 1.");
  }
  return job;
}

Job make_random_job(OpenModel& model, const Request& request, int tokens, PictureCache* cache) {
  const int most = model.model().the<Transformer>().longest_text;
  const int vocabulary = model.model().the<TextEncoder>().vocabulary();
  if (tokens < 1 || tokens > most) {
    fail("a prompt of {} tokens is not possible. Choose from 1 to {}.", tokens, most);
  }
  Observer silent;
  Job job = begin_job(model, request, silent, cache);
  // As in a template, the same few words come before each picture.
  constexpr int kWordsBefore = 8;
  Prompt opening;
  opening.tokens.resize(job.references.empty() ? 0
                                               : model.model().dropped_of({{0}}, 1) +
                                                     kWordsBefore * job.references.size());
  for (int i = 0; int32_t& id : opening.tokens) id = i++ % vocabulary;
  for (int left = job.references.size(); left > 0; --left)
    opening.pictures.push_back(opening.tokens.size() - 1 - kWordsBefore * (left - 1));
  const auto draw = [&](uint64_t seed) {
    std::mt19937 random(seed);
    std::generate_n(std::back_inserter(job.prompts.emplace_back(opening).tokens),
                    tokens + (job.references.empty() ? model.model().dropped_tokens : 0),
                    [&] { return random() % vocabulary; });
  };
  draw(request.seed);
  // As in real use, the negative prompt stays the same.
  if (job.settings.guided()) draw(std::mt19937::max());
  return job;
}

}  // namespace linocut
