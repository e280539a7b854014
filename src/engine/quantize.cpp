#include "checkpoint/checkpoint_writer.h"
#include "engine/recipes.h"

namespace linocut {
namespace {

void copy_descriptions(const OpenModel& model, CheckpointWriter& writer) {
  const ModelFiles& files = model.files();
  writer.copy("model_index.json", files.index_path());
  writer.copy("scheduler/scheduler_config.json", files.config_path("scheduler"));
  const std::vector<fs::path> tokenizer = files.tokenizer_files();
  for (const fs::path& file : tokenizer) {
    // A lone file may have any name.
    writer.copy(
        "tokenizer/" + (tokenizer.size() == 1 ? "tokenizer.json" : file.filename().string()), file);
  }
  for (const BoundComponent& component : model.components()) {
    writer.copy(component.name + "/config.json", files.config_path(component.name));
  }
}

// A checkpoint gets shared, so of a local path it keeps only the last name.
std::string public_name(const Location& root) {
  return root.repository().empty()
             ? (fs::absolute(root.path()) / "").lexically_normal().parent_path().filename().string()
             : root.repository();
}

}  // namespace

ModelInfo quantize(const ModelSource& source, const Quantization& quantization,
                   const std::string& device, const fs::path& output, bool replace,
                   Observer& observer) {
  CheckpointWriter::check_target(output, replace);
  OpenModel model(source, observer);
  model.tokenizer();
  model.bind();
  // Before calibration, so that a folder which cannot be written is reported first.
  CheckpointWriter writer(output, replace, observer);
  copy_descriptions(model, writer);
  Device calibrating(device, std::launch::deferred, observer);
  model.apply(choose_recipe(model, quantization, calibrating, observer));
  for (const BoundComponent& component : model.components()) writer.write(component);
  const Location& root = model.files().root();
  writer.commit({.scheme = name_of(quantization.transformer),
                 .variant = model.info().variant,
                 .source_model = public_name(root),
                 .source_revision = root.revision()});
  return inspect(output);
}

}  // namespace linocut
