#include <algorithm>

#include "catalog/vocabulary.h"
#include "checkpoint/checkpoint_writer.h"
#include "core/fail.h"
#include "hash/digest.h"
#include "quantize/recipes.h"

namespace linocut {
namespace {

void copy_descriptions(const OpenModel& model, CheckpointWriter& writer) {
  for (const auto& [name, config] : model.configs()) {
    const char* suffix = name == Blueprint::kIndex ? ".json"
                         : name == kScheduler      ? "/scheduler_config.json"
                                                   : "/config.json";
    writer.add_text(name + suffix, config.source());
  }
  for (const auto& [name, text] : tokenizer_texts(model.files()))
    writer.add_text("tokenizer/" + name, text);
}

}  // namespace

ModelInfo quantize(const PipelineOptions& options, const fs::path& output, bool replace,
                   Observer& observer) {
  const ModelSource& source = options.source;
  const Quantization& quantization = options.quantization;
  CheckpointWriter::check_target(output, replace);
  OpenModel model(source, observer);
  model.tokenizer();
  model.bind(Foreign::kDecode);
  model.add_readers(observer);
  check_not_an_input(output, model.files().paths());
  check_sha256(model.pinned_hashes(), observer);
  // Before calibration, so that a folder which cannot be written is reported first.
  CheckpointWriter writer(output, replace, observer);
  copy_descriptions(model, writer);
  Device calibrating(options, std::launch::deferred, observer);
  model.apply(choose_recipe(model, quantization, calibrating, observer));
  for (const BoundComponent& component : model.components()) writer.write(component);
  for (const BoundComponent& reader : model.readers()) writer.write(reader);
  const Location& root = model.files().root();
  writer.commit({.scheme = name_of(quantization.transformer),
                 .variant = model.info().variant,
                 .source_model = root.public_name(),
                 .source_revision = root.revision()});
  return inspect(output);
}

}  // namespace linocut
