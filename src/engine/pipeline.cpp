#include "linocut/pipeline.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "engine/engine.h"

namespace linocut {
namespace {

// The text that image viewers and web interfaces know. It names no path, since pictures get shared.
std::string parameters_text(const Request& request, const Settings& settings,
                            const ModelInfo& model, int strips) {
  std::string text = request.prompt + "\n";
  if (settings.guided() && !request.negative_prompt.empty()) {
    text += "Negative prompt: " + request.negative_prompt + "\n";
  }
  text += fmt::format(
      "Steps: {}, Sampler: Euler, CFG scale: {}, Seed: {}, Size: {}x{}, Model: {}, RNG: {}",
      settings.steps, settings.cfg, request.seed, settings.width, settings.height,
      model.variant.empty() ? model.family : model.variant,
      request.rng == Rng::kCpu ? "CPU" : "GPU");
  if (settings.guided() && !settings.uncond_skip_layers.empty()) {
    text += fmt::format(", Uncond skip layers: {}", fmt::join(settings.uncond_skip_layers, " "));
  }
  for (const auto& [file, weight] : request.loras) {
    text += fmt::format(", LoRA: {:?} {}", fs::path(file).stem().string(), weight);
  }
  for (const ComponentInfo& component : model.components) {
    text += fmt::format(", {}: {}", component.name, component.precision);
    if (component.eight_bit_attentions == 0) continue;
    text += fmt::format(", 8-bit attention blocks: {}", component.eight_bit_attentions);
  }
  if (strips > 1) text += fmt::format(", Tiled decode: {} strips", strips);
  std::ranges::replace(text, '\0', ' ');  // which PNG's text cannot hold
  return text + ", Version: linocut " LINOCUT_VERSION;
}

}  // namespace

Pipeline::Pipeline(const PipelineOptions& options, Observer& observer)
    : engine_(std::make_unique<Engine>(options, observer)) {}

Pipeline::~Pipeline() = default;

Settings Pipeline::settle(const Request& request) const {
  return linocut::settle(engine_->open_model(), request);
}

Lora Pipeline::find(const Lora& lora) const {
  const Location found = locate_adapter(engine_->open_model(), lora.file, engine_->observer());
  return found.repository().empty() ? Lora{fs::absolute(found.path()), lora.weight} : lora;
}

std::string Pipeline::stamp() const {
  const OpenModel& model = engine_->open_model();
  return model.is_synthetic() ? "" : model.files().stamp();
}

void Pipeline::load() { engine_->load_for_any(); }

void Pipeline::load(const Request& request) { engine_->load_for(engine_->make_job(request)); }

Result Pipeline::generate(const Request& request) {
  const Job job = engine_->make_job(request);
  Result result = engine_->run(job);
  result.cut_tokens = job.cut_tokens;
  result.image.parameters = parameters_text(request, job.settings, info(), result.strips);
  return result;
}

ModelInfo Pipeline::info() const { return engine_->open_model().info(); }

Usage Pipeline::usage() const { return engine_->usage(); }

}  // namespace linocut
