#include <atomic>

#include "core/fail.h"
#include "linocut/linocut.h"
#include "linocut/pipeline.h"
#include "requests/lora_tags.h"

namespace linocut {
namespace {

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
  bool cancelled() const override { return cancelled_; }
  void resume() { cancelled_ = false; }

 private:
  linocut_observer calls_;
  std::atomic<bool> cancelled_ = false;
};

struct OwnedImage : linocut_image {
  explicit OwnedImage(Result made) : linocut_image{}, image(std::move(made.image)) {
    static_cast<linocut_image&>(*this) = {image.width,
                                          image.height,
                                          image.pixels.data(),
                                          image.alpha.empty() ? nullptr : image.alpha.data(),
                                          image.parameters.c_str(),
                                          made.cut_tokens};
  }

  Image image;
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

Request to_request(const linocut_request& given) {
  Request request{required(given.prompt, "the prompt"),
                  given.negative_prompt != nullptr ? given.negative_prompt : "",
                  unless_zero(given.width),
                  unless_zero(given.height),
                  unless_zero(given.steps),
                  unless_zero(given.cfg),
                  given.seed,
                  given.cuda_rng != 0 ? Rng::kCuda : Rng::kCpu};
  for (size_t i = 0; i < given.lora_count; ++i) {
    const linocut_lora& lora = required(given.loras, "the list of LoRAs")[i];
    request.loras.push_back({required(lora.file, "a LoRA's file"), lora.weight});
  }
  take_lora_tags(request);
  return request;
}

}  // namespace
}  // namespace linocut

using linocut::guarded;
using linocut::required;

struct linocut_pipeline {  // NOLINT(readability-identifier-naming)
  linocut_pipeline(const linocut::PipelineOptions& options, const linocut_observer* observer)
      : callbacks(observer), pipeline(options, callbacks) {}

  linocut::Callbacks callbacks;
  linocut::Pipeline pipeline;
};

linocut_status linocut_open(const char* model, const linocut_option* options, size_t option_count,
                            const linocut_observer* observer, linocut_pipeline** pipeline) {
  return guarded([&] {
    *required(pipeline, "the place for the pipeline") = nullptr;
    linocut::PipelineOptions chosen{{required(model, "the model")}};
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

linocut_status linocut_generate(linocut_pipeline* pipeline, const linocut_request* request,
                                linocut_image** image) {
  return guarded([&] {
    *required(image, "the place for the image") = nullptr;
    required(pipeline, "the pipeline")->callbacks.resume();
    const linocut::Request asked = linocut::to_request(*required(request, "the request"));
    *image = new linocut::OwnedImage(pipeline->pipeline.generate(asked));
  });
}

linocut_status linocut_write_png(const linocut_image* image, const char* path) {
  return guarded([&] {
    write_png(static_cast<const linocut::OwnedImage*>(required(image, "the image"))->image,
              required(path, "the path"));
  });
}

void linocut_free_image(linocut_image* image) { delete static_cast<linocut::OwnedImage*>(image); }

const char* linocut_error() { return linocut::latest_error.c_str(); }

const char* linocut_version() { return LINOCUT_VERSION; }
