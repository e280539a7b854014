#include <atomic>

#include "core/fail.h"
#include "linocut/linocut.h"
#include "linocut/pipeline.h"
#include "requests/fields.h"
#include "requests/lora_tags.h"

namespace linocut::c_api {

struct OwnedImage : linocut_image {
  explicit OwnedImage(Image made, int cut = 0) : linocut_image{}, image(std::move(made)) {
    static_cast<linocut_image&>(*this) = {image.width,
                                          image.height,
                                          image.pixels.data(),
                                          image.alpha.empty() ? nullptr : image.alpha.data(),
                                          image.parameters.c_str(),
                                          cut};
  }

  Image image;
};

struct OwnedArray : linocut_array {
  explicit OwnedArray(Array made) : linocut_array{}, array(std::move(made)) {
    rank = array.shape.size();
    std::ranges::copy(array.shape, shape);
    values = array.values.data();
  }

  Array array;
};

class Callbacks final : public Observer {
 public:
  explicit Callbacks(const linocut_observer* given)
      : calls_(given != nullptr ? *given : linocut_observer{}) {}

  void progress(std::string_view stage, int64_t done, int64_t total) override {
    if (calls_.progress == nullptr) return;
    if (calls_.progress(calls_.user, std::string(stage).c_str(), done, total) != 0)
      cancelled_ = true;
  }
  void notice(std::string_view message) override {
    if (calls_.notice != nullptr) calls_.notice(calls_.user, std::string(message).c_str());
  }
  bool wants_previews() const override { return calls_.preview != nullptr; }
  void preview(const Image& image, int step, int steps) override {
    const OwnedImage shown(image);
    calls_.preview(calls_.user, &shown, step, steps);
  }
  bool cancelled() const override { return cancelled_; }
  void resume() { cancelled_ = false; }

 private:
  linocut_observer calls_;
  std::atomic<bool> cancelled_ = false;
};

thread_local std::string latest_error;

linocut_status guarded(const auto& call) {
  try {
    call();
    return LINOCUT_OK;
  } catch (const std::exception& error) {
    latest_error = error.what();
    return dynamic_cast<const Cancelled*>(&error) != nullptr ? LINOCUT_CANCELLED : LINOCUT_FAILED;
  }
}

template <typename Value>
Value* required(Value* pointer, const char* name) {
  if (pointer == nullptr) fail("{} is NULL. Give one.", name);
  return pointer;
}

template <typename Number>
std::optional<Number> unless_zero(Number number) {
  return number != 0 ? std::optional(number) : std::nullopt;
}

std::vector<Lora> to_loras(const linocut_lora* given, size_t count) {
  std::vector<Lora> loras;
  for (size_t i = 0; i < count; ++i) {
    const linocut_lora& lora = required(given, "the list of LoRAs")[i];
    loras.push_back({required(lora.file, "a LoRA's file"), lora.weight});
  }
  return loras;
}

Array to_array(const linocut_array* given) {
  constexpr double kMostValues = 1e9;
  if (given == nullptr) return {};
  Array array{{given->shape, given->shape + std::clamp(given->rank, 1, 3)}};
  double count = 1;
  for (const int64_t size : array.shape) count *= std::max<int64_t>(size, 0);
  if (given->rank != std::ssize(array.shape) || count > kMostValues)
    fail("an array's rank or shape is not possible.");
  const float* values = required(given->values, "an array's values");
  array.values.assign(values, values + static_cast<int64_t>(count));
  return array;
}

Input to_input(const linocut_image* given, const char* name) {
  if (given == nullptr) return {};
  const int64_t count = int64_t{given->width} * given->height;
  if (given->width < 1 || given->height < 1 || count > INT32_MAX / 3)
    fail("{}: a size of {}x{} is not possible.", name, given->width, given->height);
  const uint8_t* rgb = required(given->rgb, "a picture's rgb");
  Image image{given->width,
              given->height,
              {rgb, rgb + 3 * count},
              given->parameters != nullptr ? given->parameters : ""};
  if (given->alpha != nullptr) image.alpha.assign(given->alpha, given->alpha + count);
  return {.name = name, .pixels = std::make_shared<Image>(std::move(image))};
}

Request to_request(const linocut_request* pointer, bool needs_prompt = true) {
  const linocut_request& given = *required(pointer, "the request");
  Request request{
      needs_prompt || given.prompt != nullptr ? required(given.prompt, "the prompt") : "",
      given.negative_prompt != nullptr ? given.negative_prompt : "",
      unless_zero(given.width),
      unless_zero(given.height),
      unless_zero(given.steps),
      unless_zero(given.cfg),
      given.seed,
      given.cuda_rng != 0 ? Rng::kCuda : Rng::kCpu};
  request.loras = to_loras(given.loras, given.lora_count);
  request.image = to_input(given.image, "the image");
  request.mask = to_input(given.mask, "the mask");
  for (size_t i = 0; i < given.reference_count; ++i)
    request.references.push_back(
        to_input(required(given.references, "the list of references") + i, "a reference"));
  Json settings = Json::object();
  for (size_t i = 0; i < given.setting_count; ++i) {
    const auto [name, value] = required(given.settings, "the list of settings")[i];
    field_named(required(name, "a setting's name"))
        .codec.parse(required(value, "a setting's value"), settings[name]);
  }
  Series series = read_fields(settings, {request, request.seed});
  if (series.count != 1) fail("a call gives one image. Leave out the setting n.");
  series.request.seed = *series.seed;
  take_lora_tags(series.request);
  return series.request;
}

}  // namespace linocut::c_api

using namespace linocut;
using namespace c_api;

struct linocut_pipeline {  // NOLINT(readability-identifier-naming)
  linocut_pipeline(const PipelineOptions& options, const linocut_observer* observer)
      : callbacks(observer), pipeline(options, callbacks) {}

  Callbacks callbacks;
  Pipeline pipeline;
};

linocut_status linocut_open(const char* model, const linocut_option* options, size_t option_count,
                            const linocut_observer* observer, linocut_pipeline** pipeline) {
  return guarded([&] {
    *required(pipeline, "the place for the pipeline") = nullptr;
    PipelineOptions chosen{{required(model, "the model")}};
    for (size_t i = 0; i < option_count; ++i) {
      const auto [name, value] = required(options, "the list of options")[i];
      set_option(chosen, required(name, "an option's name"), required(value, "an option's value"));
    }
    auto opened = std::make_unique<linocut_pipeline>(chosen, observer);
    opened->pipeline.load();
    *pipeline = opened.release();
  });
}

void linocut_close(linocut_pipeline* pipeline) { delete pipeline; }

// Runs a call of the pipeline's, and hands over what it has made.
template <typename Made>
static linocut_status make(linocut_pipeline* pipeline, Made** place, const auto& call) {
  return guarded([&] {
    *required(place, "the place for the result") = nullptr;
    required(pipeline, "the pipeline")->callbacks.resume();
    *place = call(pipeline->pipeline);
  });
}

linocut_status linocut_generate(linocut_pipeline* pipeline, const linocut_request* request,
                                linocut_image** image) {
  return make(pipeline, image, [&](Pipeline& own) {
    Result result = own.generate(to_request(request));
    return new OwnedImage(std::move(result.image), result.cut_tokens);
  });
}

linocut_status linocut_encode(linocut_pipeline* pipeline, const linocut_request* request,
                              linocut_array** encoded) {
  return make(pipeline, encoded, [&](Pipeline& own) {
    const Request asked = to_request(request);
    return new OwnedArray(own.encode(asked.prompt, asked.loras));
  });
}

linocut_status linocut_encode_image(linocut_pipeline* pipeline, const linocut_image* image,
                                    linocut_array** latent) {
  return make(pipeline, latent, [&](Pipeline& own) {
    return new OwnedArray(own.encode_image(to_input(required(image, "the image"), "the image")));
  });
}

linocut_status linocut_sample(linocut_pipeline* pipeline, const linocut_request* request,
                              const linocut_array* prompt, const linocut_array* negative,
                              linocut_array** latent) {
  return make(pipeline, latent, [&](Pipeline& own) {
    return new OwnedArray(
        own.sample(to_request(request, prompt == nullptr), to_array(prompt), to_array(negative)));
  });
}

linocut_status linocut_decode(linocut_pipeline* pipeline, const linocut_array* latent,
                              linocut_image** image) {
  return make(pipeline, image,
              [&](Pipeline& own) { return new OwnedImage(own.decode(to_array(latent))); });
}

linocut_status linocut_velocity(linocut_pipeline* pipeline, const linocut_array* latent,
                                float sigma, const linocut_array* prompt, const linocut_lora* loras,
                                size_t lora_count, linocut_array** velocity) {
  return make(pipeline, velocity, [&](Pipeline& own) {
    return new OwnedArray(
        own.velocity(to_array(latent), sigma, to_array(prompt), to_loras(loras, lora_count)));
  });
}

void linocut_free_array(linocut_array* array) { delete static_cast<OwnedArray*>(array); }

linocut_status linocut_unload(linocut_pipeline* pipeline) {
  return guarded([&] { required(pipeline, "the pipeline")->pipeline.unload(); });
}

linocut_status linocut_write_png(const linocut_image* image, const char* path) {
  return guarded([&] {
    write_png(static_cast<const OwnedImage*>(required(image, "the image"))->image,
              required(path, "the path"));
  });
}

void linocut_free_image(linocut_image* image) { delete static_cast<OwnedImage*>(image); }

const char* linocut_error() { return latest_error.c_str(); }

const char* linocut_version() { return LINOCUT_VERSION; }
