#include "requests/series.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <random>

#include "requests/lora_tags.h"

namespace linocut {
namespace {

struct Field {
  const std::string& name;
  const Json& value;

  [[noreturn]] void refuse(std::string_view expected) const {
    throw FieldError(name, fmt::format("{} must be {}.", name, expected));
  }

  std::string text() const {
    if (!value.is_string()) refuse("text");
    return value;
  }

  float number() const {
    if (!value.is_number() || !std::isfinite(value.get<float>())) refuse("a number");
    return value;
  }

  // Spreadsheets and data frames write 8 as 8.0.
  int64_t whole(int64_t least = 0, int64_t most = INT32_MAX) const {
    const double real = value.is_number() ? value.get<double>() : NAN;
    if (real != std::floor(real) || real < least || real > most)
      refuse(most == INT32_MAX ? "a whole number, and not negative"
                               : fmt::format("a whole number from {} to {}", least, most));
    return real;
  }

  uint64_t seed() const {
    // Past this, a number with a point or an exponent may have lost digits.
    constexpr double kExact = 1LL << 53;
    if (value.is_number_unsigned()) return value;
    if (!value.is_number_float() || value > kExact) refuse("a whole number from 0 to 2^64 - 1");
    return whole(0, kExact);
  }

  template <typename Item>
  std::vector<Item> list(auto read) const {
    if (!value.is_array()) refuse("a list");
    std::vector<Item> items;
    for (const Json& item : value) items.push_back(read(Field{name, item}));
    return items;
  }
};

void read_size(const Field& field, Request& request) {
  const std::string size = field.text();
  if (size == "auto") return;
  const char* end = size.data() + size.size();
  const auto width = std::from_chars(size.data(), end, request.width.emplace());
  if (width.ec == std::errc() && *width.ptr == 'x') {
    const auto height = std::from_chars(width.ptr + 1, end, request.height.emplace());
    if (height.ec == std::errc() && height.ptr == end && size.find('-') == size.npos) return;
  }
  field.refuse(R"("auto", or a width and a height as in "1024x768")");
}

Lora read_lora(const Field& field) {
  const Json& lora = field.value;
  if (lora.is_string()) return {lora};
  const bool weighted = lora.contains("weight") && lora["weight"].is_number();
  if (!lora.contains("name") || !lora["name"].is_string() || lora.size() != (weighted ? 2 : 1))
    field.refuse(R"(a list of names, or of {"name": TEXT, "weight": NUMBER})");
  return {lora["name"], weighted ? Field{field.name, lora["weight"]}.number() : 1};
}

void read_field(const Field& field, Series& series) {
  const std::string& name = field.name;
  Request& request = series.request;
  if (name == "prompt") {
    request.prompt = field.text();
  } else if (name == "negative_prompt") {
    request.negative_prompt = field.text();
  } else if (name == "size") {
    read_size(field, request);
  } else if (name == "width" || name == "height") {
    (name == "width" ? request.width : request.height) = field.whole();
  } else if (name == "steps" || name == "num_inference_steps") {
    request.steps = field.whole();
  } else if (name == "cfg" || name == "guidance_scale") {
    request.cfg = request.guidance_scale = std::nullopt;
    (name == "cfg" ? request.cfg : request.guidance_scale) = field.number();
  } else if (name == "seed") {
    series.seed = field.seed();
  } else if (name == "n") {
    series.count = field.whole(1, Series::kMostImages);
  } else if (name == "rng") {
    if (field.value != "cpu" && field.value != "cuda") field.refuse(R"("cpu" or "cuda")");
    request.rng = field.value == "cpu" ? Rng::kCpu : Rng::kCuda;
  } else if (name == "loras") {
    request.loras = field.list<Lora>(read_lora);
  } else if (name == "uncond_skip_layers") {
    request.uncond_skip_layers = field.list<int>([](const Field& item) { return item.whole(); });
  } else {
    throw FieldError(name.substr(0, 64),
                     fmt::format("{:.64?} is not a setting. Choose from prompt, negative_prompt, "
                                 "size, width, height, steps, "
                                 "cfg, guidance_scale, seed, n, rng, loras and uncond_skip_layers.",
                                 name));
  }
}

}  // namespace

uint64_t Series::first_seed() const { return seed ? *seed : std::random_device()(); }

void Series::draw(Pipeline& pipeline, const std::function<void(Picture)>& take) const {
  Request next = request;
  next.seed = first_seed();
  for (int i = 0; i < count; ++i, ++next.seed) take({pipeline.generate(next), next.seed});
}

Series read_series(const Json& fields, Series series) {
  const auto given = [&](const char* name) {
    return fields.contains(name) && !fields[name].is_null();
  };
  for (const auto& [name, value] : fields.items()) {
    if (!value.is_null()) read_field({name, value}, series);
  }
  for (const auto& [one, other] : {std::pair{"cfg", "guidance_scale"},
                                   {"steps", "num_inference_steps"},
                                   {"size", "width"},
                                   {"size", "height"}}) {
    if (given(one) && given(other))
      throw FieldError(other, fmt::format("{} and {} set the same thing. Give one.", one, other));
  }
  if (!given("prompt")) throw FieldError("prompt", "prompt is missing. Say what to draw.");
  take_lora_tags(series.request);
  return series;
}

Json to_fields(const Series& series) {
  const Request& request = series.request;
  Json fields{{"prompt", request.prompt},
              {"negative_prompt", request.negative_prompt},
              {"n", series.count},
              {"rng", request.rng == Rng::kCpu ? "cpu" : "cuda"}};
  const auto add = [&](const char* name, const auto& value) {
    if (value) fields[name] = *value;
  };
  add("width", request.width);
  add("height", request.height);
  add("steps", request.steps);
  add("cfg", request.cfg);
  add("guidance_scale", request.guidance_scale);
  add("seed", series.seed);
  add("uncond_skip_layers", request.uncond_skip_layers);
  for (const auto& [file, weight] : request.loras)
    fields["loras"].push_back({{"name", file}, {"weight", weight}});
  return fields;
}

}  // namespace linocut
