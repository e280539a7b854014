// Runs each stage of a model alone, on given inputs, so that a test can hold it to its oracle.
//   linocut_test_stages MODEL DEVICE SCHEME PROMPT INPUTS OUTPUTS [VAE_DTYPE]
// INPUTS holds "text" [tokens, width], "latent" [channels, height, width] and "time" [1].
#include <iostream>

#include "checkpoint/safetensors.h"
#include "engine/engine.h"
#include "sampling/euler.h"

namespace linocut {
namespace {

using Values = std::vector<float>;

Values read_all(const StoredTensor& tensor) {
  Values values(tensor.elements());
  tensor.read_floats(0, values);
  return values;
}

std::map<std::string, Values> run_stages(Context& context, const Model& model,
                                         const std::vector<int32_t>& tokens,
                                         const TensorSet& inputs) {
  const StoredTensor& text = inputs.tensors.at("text");
  const Shape& shape = inputs.tensors.at("latent").shape;
  const Values latent = read_all(inputs.tensors.at("latent"));
  const Schedule schedule{{read_all(inputs.tensors.at("time"))[0], 1}};
  LatentLayout layout = model.latent_layout({});
  layout.grid = {static_cast<int>(shape[2]), static_cast<int>(shape[1])};

  const Buffer prompt =
      context.upload(DType::kBf16, text.shape[0], text.shape[1],
                     [&](int64_t row, auto to) { text.read_floats(row * to.size(), to); });
  const Buffer patches = upload_patches(context, layout, latent);
  const Buffer velocity = context.make(DType::kF32, patches.rows, patches.cols);
  model.prepare(context, {&prompt, 1}, layout, schedule)->predict(context, 0, 0, patches, velocity);
  return {{"tokens", Values(tokens.begin(), tokens.end())},
          {"encoded", context.download_floats(model.encode(context, tokens))},
          {"velocity", download_patches(context, layout, velocity)},
          {"decoded", context.download_floats(model.decode(context, latent, layout.grid))}};
}

void run(const std::vector<std::string>& arguments) {
  Observer silent;
  const ModelSource source{.model = arguments.at(1), .vae_in_f32 = arguments.back() == "fp32"};
  Engine engine({source, {scheme_named(arguments.at(3)).value()}, arguments.at(2)}, silent);
  const Model& model = engine.open_model().model();
  const int steps = model.limits().fixed_steps;
  const auto tokens =
      engine.make_job({arguments.at(4), "", 64, 64, steps > 0 ? steps : 1, 1}).prompts[0];
  const TensorSet inputs = read_safetensors(arguments.at(5));
  std::map<std::string, Values> outputs;
  engine.compute([&](Context& context) { outputs = run_stages(context, model, tokens, inputs); },
                 "the stages");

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
