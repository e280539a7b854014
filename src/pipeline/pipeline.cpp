#include "linocut/pipeline.h"

#include "quantize/recipes.h"
#include "requests/parameters.h"

namespace linocut {

Pipeline::Pipeline(const PipelineOptions& options, Observer& observer)
    : engine_(std::make_unique<Engine>(options, quantizer_for(options.quantization, observer),
                                       observer)) {}

Pipeline::~Pipeline() = default;

Settings Pipeline::settle(const Request& request) const {
  return linocut::settle(engine_->open_model(), request);
}

Lora Pipeline::find(const Lora& lora) const {
  const Location found = locate_adapter(engine_->open_model(), lora.file, engine_->observer());
  return found.repository().empty() ? Lora{fs::absolute(found.path()), lora.weight} : lora;
}

void Pipeline::add_pictures(Request& request, std::vector<Input> pictures) const {
  if (pictures.empty()) return;
  const bool edits = engine_->open_model().nearest_variant().most_references > 0 &&
                     !request.strength && request.references.empty();
  if (!edits || !request.mask.empty()) request.image = pictures[0];
  request.references.insert(request.references.end(), pictures.begin() + (edits ? 0 : 1),
                            pictures.end());
}

std::string Pipeline::stamp() const {
  const OpenModel& model = engine_->open_model();
  return model.is_synthetic() ? "" : model.files().stamp();
}

void Pipeline::load() { engine_->load_for_any(); }

void Pipeline::load(const Request& request) { engine_->load_for(engine_->make_job(request)); }

void Pipeline::unload() { engine_->unload(); }

Result Pipeline::generate(const Request& request) {
  const Job job = engine_->make_job(request);
  Result result = engine_->run(job);
  result.cut_tokens = job.cut_tokens;
  result.image.parameters = parameters_text(request, job.settings, info(), result.strips);
  return result;
}

ModelInfo Pipeline::info() const { return engine_->info(); }

Usage Pipeline::usage() const { return engine_->usage(); }

}  // namespace linocut
