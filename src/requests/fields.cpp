#include "requests/fields.h"

#include <fmt/ranges.h>

#include <random>
#include <ranges>

#include "requests/codecs.h"
#include "requests/lora_tags.h"
#include "sampling/sampler.h"
#include "sampling/schedulers.h"

namespace linocut {

std::span<const Field> fields() {
  using namespace codec;
  static const Field all[] = {
      {"prompt", text(&Request::prompt), "What to draw, or - to read that from standard input",
       "-p,--prompt"},
      {"negative_prompt", text(&Request::negative_prompt), "What to avoid, with --cfg above 1"},
      {"width", number<int>(&Request::width), "In pixels [the model's]", "-W,--width"},
      {"height", number<int>(&Request::height), "In pixels [the model's]", "-H,--height"},
      {.name = "size", .codec = size(), .help = "Both in one", .rivals = {"width", "height"}},
      {.name = "steps",
       .codec = number<int>(&Request::steps),
       .help = "Denoising steps [the variant's]",
       .alias = "num_inference_steps"},
      {"cfg", number<float>(&Request::cfg), "Guidance scale, where 1 is off [the variant's]"},
      {.name = "guidance_scale",
       .codec = number<float>(&Request::guidance_scale),
       .help = "The same, as the model's reference pipeline counts it",
       .rivals = {"cfg"}},
      {"sampler", choice(&Request::sampler, sampler_names()), "As in ComfyUI [euler]"},
      {.name = "scheduler",
       .codec = choice(&Request::scheduler, scheduler_names()),
       .help = "The model's own noise levels, or ComfyUI's [model]",
       .label = "Schedule type"},
      {.name = "shift",
       .codec = number<float>(&Request::shift),
       .help = "Above 1, more steps go to the composition [the model's]",
       .label = "Shift"},
      {.name = "sigmas",
       .codec = numbers<float>(&Request::sigmas),
       .help = "The noise levels themselves, falling from at most 1",
       .label = "Sigmas",
       .rivals = {"steps", "scheduler", "shift"}},
      {.name = "fast",
       .codec = on_or_off(&Request::fast),
       .help = "Skip steps, or with few draw the first ones smaller. It changes the picture.",
       .label = "Fast"},
      {.name = "fast_stride",
       .codec = number<int>(&Request::fast_stride),
       .help = "Where it skips, one step in so many is computed [3]",
       .label = "Fast stride"},
      {"seed", number<uint64_t>(&Series::seed), "As in torch.manual_seed [random]"},
      {"rng", choice(&Request::rng, {"cpu", "cuda"}),
       "Whose noise the seed gives: PyTorch's CPU or CUDA generator's [cpu]"},
      {"n", number<int>(&Series::count), "Images, with consecutive seeds [1]", "--count",
       "num_images_per_prompt"},
      {"loras",
       of(&Request::loras, "FILE[:WEIGHT]", "Sequence[PathLike | tuple[PathLike, float]]",
          parse_lora),
       "Or a name in ComfyUI's loras. It may be repeated.", "--lora"},
      {.name = "uncond_skip_layers",
       .codec = numbers<int>(&Request::uncond_skip_layers),
       .help = "Blocks that the negative pass leaves out, or none [the model's]",
       .label = "Uncond skip layers"},
      {"image", of(&Request::image, "FILE", "Picture | Sequence[Picture]", parse_text),
       "A PNG, JPEG or WebP picture to start from", "-i,--image"},
      {.name = "strength",
       .codec = number<double>(&Request::strength),
       .help = "How much of it is drawn again, up to 1 [0.6, or 1 with a mask]",
       .label = "Denoising strength"},
      {.name = "mask",
       .codec = of(&Request::mask, "FILE", "Picture", parse_text),
       .help = "White where it is to be repainted",
       .alias = "mask_image"},
      {"references", of(&Request::references, "FILE", "Sequence[Picture]", parse_another),
       "A picture that the prompt is an instruction about. It may be repeated.", "-r,--reference"},
      {.name = "reference_size",
       .codec = number<int>(&Request::reference_size),
       .help = "The side of a square with the area that they are read at [the model's]",
       .alias = "output_resolution",
       .label = "Reference size"},
  };
  return all;
}

const Field* find_field(const std::string& name) {
  for (const Field& field : fields()) {
    if (name == field.name || (field.alias != nullptr && name == field.alias)) return &field;
  }
  return nullptr;
}

const Field& field_named(const std::string& name) {
  if (const Field* field = find_field(name)) return *field;
  throw FieldError(name.substr(0, 64),
                   fmt::format("{:.64?} is not a setting. Choose from {}.", name,
                               fmt::join(fields() | std::views::transform(&Field::name), ", ")));
}

uint64_t Series::first_seed() const { return seed ? *seed : std::random_device()(); }

Series read_fields(const Json& given, Series series) {
  constexpr int kMostImages = 100000;
  const Config config = Config::view(given, "", "");
  const auto are_rivals = [](const Field& a, const Field& b) {
    return std::ranges::contains(a.rivals, std::string_view(b.name)) ||
           std::ranges::contains(b.rivals, std::string_view(a.name));
  };
  std::map<const Field*, std::string> keys;
  for (const auto& [key, value] : given.items()) {
    if (value.is_null()) continue;
    const Field& field = field_named(key);
    for (const auto& [other, its_key] : keys) {
      if (other == &field || are_rivals(field, *other))
        throw FieldError(key, fmt::format("{} and {} set the same thing. Give one.", its_key, key));
    }
    keys[&field] = key;
    field.codec.read(config, key, series);
    if (field.name == std::string_view("n")) config.integer(key, 1, kMostImages);
    // What it sets takes the place of a rival among the defaults.
    for (const Field& other : fields()) {
      if (are_rivals(field, other) && !field.codec.write(series).empty()) other.codec.clear(series);
    }
  }
  return series;
}

Series read_series(const Json& given, Series series) {
  series = read_fields(given, std::move(series));
  if (!given.contains("prompt") || given["prompt"].is_null())
    throw FieldError("prompt", "prompt is missing. Say what to draw.");
  take_lora_tags(series.request);
  return series;
}

Json to_fields(const Series& series) {
  Json all{{"prompt", ""}};
  for (const Field& field : fields()) {
    if (Json value = field.codec.write(series); value != field.codec.write({}))
      all[field.name] = std::move(value);
  }
  return all;
}

std::vector<Input*> inputs_of(Request& request) {
  std::vector<Input*> inputs{&request.image, &request.mask};
  for (Input& reference : request.references) inputs.push_back(&reference);
  std::erase_if(inputs, std::mem_fn(&Input::empty));
  return inputs;
}

Request settled(Request request, const Settings& settings) {
  if (request.image.empty()) {
    request.width = settings.width;
    request.height = settings.height;
  }
  if (request.sigmas.empty()) request.steps = settings.steps;
  request.cfg = settings.cfg;
  request.guidance_scale.reset();
  request.uncond_skip_layers = settings.guided() ? settings.uncond_skip_layers : std::vector<int>();
  return request;
}

}  // namespace linocut
