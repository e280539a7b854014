// The parts of a pipeline's work, one at a time.
#include "core/fail.h"
#include "generate/engine.h"
#include "image/input.h"
#include "linocut/pipeline.h"

namespace linocut {
namespace {

Array checked_as_finite(Array array, std::string_view what) {
  if (std::ranges::all_of(array.values, [](float value) { return std::isfinite(value); }))
    return array;
  fail("{} is not finite. The weights may be damaged: download or quantize them again.", what);
}

}  // namespace

Array Pipeline::encode(const std::string& prompt, const std::vector<Lora>& loras) {
  Job job;
  add_prompt(job, engine_->open_model(), prompt, engine_->observer());
  engine_->use_loras(loras);
  Array encoded;
  const auto work = [&](Context& context, int /*strips*/) {
    const Buffer rows = engine_->open_model().model().encode(context, job.prompts[0].tokens);
    encoded = {{rows.rows, rows.cols}, context.download_floats(rows)};
  };
  engine_->compute({work, "the prompt", {kTextEncoder}});
  return checked_as_finite(std::move(encoded), "the encoded prompt");
}

Array Pipeline::encode_image(const Input& image) {
  const Model& model = engine_->open_model().model();
  const Grid size = size_of(image);
  check_size(model, size);
  const Image pixels =
      model.the<Autoencoder>().has_alpha() ? read_image(image) : over_white(read_image(image));
  engine_->open_model().add_reader(kVaeEncoder);
  const LatentLayout layout = model.latent_layout(size);
  Array latent{{layout.channels, layout.grid.height, layout.grid.width}};
  const auto work = [&](Context& context, int strips) {
    latent.values = model.the<LatentEncoder>().encode(context, pixels, strips).mean;
  };
  engine_->compute({work, "encoding", {kVaeEncoder}, {kVaeEncoder}});
  return checked_as_finite(std::move(latent), "the latent");
}

Array Pipeline::sample(const Request& request, const Array& prompt, const Array& negative) {
  const Job job = engine_->make_job(request, prompt, negative);
  const LatentLayout layout =
      engine_->open_model().model().latent_layout({job.settings.width, job.settings.height});
  return {{layout.channels, layout.grid.height, layout.grid.width}, engine_->sample(job)};
}

Image Pipeline::decode(const Array& latent) {
  const Model& model = engine_->open_model().model();
  const Grid size = check_latent(model, latent);
  Image image;
  const auto work = [&](Context& context, int strips) {
    image = linocut::decode(context, model, latent.values, size, strips);
  };
  engine_->compute({work, "decoding", {kVae}});
  return image;
}

Array Pipeline::velocity(const Array& latent, float sigma, const Array& prompt,
                         const std::vector<Lora>& loras) {
  const Model& model = engine_->open_model().model();
  const Grid size = check_latent(model, latent);
  check_encoded(model, prompt);
  if (!(sigma >= 0 && sigma <= 1))
    fail("a sigma of {} is not possible. Choose from 0 to 1.", sigma);
  engine_->use_loras(loras);
  engine_->use_size(size);
  Array velocity{latent.shape};
  const auto work = [&](Context& context, int /*strips*/) {
    const LatentLayout layout = model.latent_layout(size);
    const Buffer encoded = upload_prompt(context, prompt);
    const double level = sigma;
    const Predictor predictor(context, model, {{&encoded, 1}, layout.patches(), {&level, 1}});
    velocity.values = predict_one(context, predictor, layout, latent.values);
  };
  engine_->compute({work, "a step", {kTransformer}});
  return checked_as_finite(std::move(velocity), "the velocity");
}

}  // namespace linocut
