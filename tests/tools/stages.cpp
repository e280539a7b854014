// Runs each stage of a model alone, on given inputs, so that a test can hold it to its oracle.
//   linocut_test_stages MODEL DEVICE SCHEME PROMPT INPUTS OUTPUTS [VAE_DTYPE]
// INPUTS holds "text" [tokens, width], "latent" [channels, height, width] and "sigma" [1].
// LINOCUT_TEST_TRANSFORMER, _TEXT_ENCODER and _VAE replace components, and LINOCUT_TEST_LORAS holds
// FILE:WEIGHT,... With a request's fields in LINOCUT_TEST_EDIT, the stages are those of an edit.
#include <iostream>
#include <sstream>

#include "core/convert.h"
#include "formats/containers/safetensors.h"
#include "quantize/recipes.h"
#include "requests/fields.h"
#include "sampling/loop.h"
#include "sampling/patches.h"

namespace linocut {
namespace {

using Values = std::vector<float>;

std::map<std::string, Values> run_stages(Context& context, const Model& model,
                                         const std::vector<int32_t>& tokens,
                                         const TensorSet& inputs) {
  const StoredTensor& text = inputs.tensors.at("text");
  const Shape& shape = inputs.tensors.at("latent").shape;
  const Values latent = inputs.tensors.at("latent").read_all();
  const double sigma = inputs.tensors.at("sigma").read_all()[0];
  LatentLayout layout = model.latent_layout({});
  layout.grid = {static_cast<int>(shape[2]), static_cast<int>(shape[1])};

  const Buffer prompt =
      context.upload(DType::kBf16, text.shape[0], text.shape[1],
                     [&](int64_t row, auto to) { text.read_floats(row * to.size(), to); });
  const Buffer patches = upload_patches(context, layout, latent);
  const Buffer velocity = context.make(DType::kF32, patches.rows, patches.cols);
  Predictor(context, model, {{&prompt, 1}, layout.patches(), {&sigma, 1}})
      .predict(context, {}, patches, velocity);
  return {{"tokens", Values(tokens.begin(), tokens.end())},
          {"encoded", context.download_floats(model.encode(context, tokens))},
          {"velocity", download_patches(context, layout, velocity)},
          {"decoded", context.download_floats(
                          model.the<Autoencoder>().decode(context, latent, layout.grid, 1))}};
}

std::map<std::string, Values> run_edit(Context& context, const Model& model, const Job& job,
                                       const TensorSet& inputs) {
  const ReferenceViews& last = *job.references.back();
  Values seen;
  for (const auto& layer : model.the<VisionTower>().see(context, last.for_tower).layers) {
    seen.resize(seen.size() + layer.size() / 2);
    widen(DType::kBf16, layer.data(), layer.size() / 2,
          seen.data() + seen.size() - layer.size() / 2);
  }
  Encodings encodings;
  const std::vector<Buffer> prompts = encodings.prompts_of(context, model, job);
  const std::vector<Reference> references = encodings.references_of(context, model, job, 1);
  const LatentLayout layout = model.latent_layout({job.settings.width, job.settings.height});
  const double sigma = 1;
  const Predictor predictor(context, model, {prompts, layout.patches(), {&sigma, 1}, references});
  return {{"seen", seen},
          {"encoded", context.download_floats(prompts[0])},
          {"latent", context.download_floats(references.back().patches)},
          {"velocity",
           predict_one(context, predictor, layout, inputs.tensors.at("latent").read_all())}};
}

std::vector<Lora> read_loras() {
  const char* setting = std::getenv("LINOCUT_TEST_LORAS");
  std::istringstream entries(setting != nullptr ? setting : "");
  std::vector<Lora> loras;
  for (std::string entry; std::getline(entries, entry, ',');) {
    const size_t colon = entry.rfind(':');
    loras.push_back({entry.substr(0, colon), std::stof(entry.substr(colon + 1))});
  }
  return loras;
}

void run(const std::vector<std::string>& arguments) {
  Observer silent;
  ModelSource source{.model = arguments.at(1), .vae_in_f32 = arguments.back() == "fp32"};
  for (const auto& [component, name] : {std::pair{"transformer", "LINOCUT_TEST_TRANSFORMER"},
                                        {"text_encoder", "LINOCUT_TEST_TEXT_ENCODER"},
                                        {"vae", "LINOCUT_TEST_VAE"}}) {
    if (const char* path = std::getenv(name)) source.replacements[component] = path;
  }
  Engine engine({source, {}, arguments.at(2)},
                quantizer_for({scheme_named(arguments.at(3)).value()}, silent), silent);
  engine.use_loras(read_loras());
  const Model& model = engine.open_model().model();
  const int steps = model.fixed_steps;
  const char* edit = std::getenv("LINOCUT_TEST_EDIT");
  const Request plain{arguments.at(4), "", 64, 64, steps > 0 ? steps : 1, 1};
  const Job job =
      engine.make_job(edit != nullptr ? read_fields(Json::parse(edit), {plain}).request : plain);
  const TensorSet inputs = read_safetensors(arguments.at(5));
  std::map<std::string, Values> outputs;
  const auto work = [&](Context& context, int /*strips*/) {
    outputs = edit != nullptr ? run_edit(context, model, job, inputs)
                              : run_stages(context, model, job.prompts[0].tokens, inputs);
  };
  engine.compute({work, "the stages", {}, readers_for(job)});

  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(outputs.size());
  for (const auto& [name, values] : outputs)
    entries.push_back({name, DType::kF32, {std::ssize(values)}});
  const SafetensorsWriter writer(File::create(arguments.at(6), arguments.at(6)), entries, {});
  for (const auto& [name, values] : outputs)
    writer.write(name, 0, std::as_bytes(std::span(values)));
}

}  // namespace
}  // namespace linocut

int main(int argc, char** argv) {
  try {
    linocut::run({argv, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
