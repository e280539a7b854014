#include "quantize/calibration.h"

#include <algorithm>

#include "core/fail.h"
#include "image/leaves.h"
#include "quantize/prompts.h"

namespace linocut {
namespace {

constexpr int kSide = 512;
// Large channels belong to the weights, and show in any picture.
constexpr int kBriefSide = 256;
constexpr size_t kBriefPrompts = 3;
constexpr int kRandomTokens = 40;

}  // namespace

CalibrationRun plan_calibration(OpenModel& model, const CalibrationOptions& options,
                                std::optional<int64_t> brief_weight_bytes, Observer& observer) {
  const bool brief = brief_weight_bytes.has_value();
  std::vector<std::string> prompts = options.prompts;
  if (prompts.empty()) {
    prompts = calibration_prompts(model);
    if (brief) prompts.resize(kBriefPrompts);
  }
  if (prompts.size() < 2)
    fail("calibration needs two prompts or more, since some are held out. Add some.");
  const Variant& usual = model.nearest_variant();
  const int fixed_steps = model.model().fixed_steps;
  const int side = options.side.value_or(std::min(usual.side, brief ? kBriefSide : kSide));
  Request request{.width = side,
                  .height = side,
                  .steps = options.steps.value_or(fixed_steps > 0 ? fixed_steps : usual.steps),
                  .cfg = options.cfg.value_or(brief ? 1 : usual.cfg)};
  CalibrationRun run{.fitting = prompts.size() - ceil_div(prompts.size(), 4),
                     .brief_weight_bytes = brief_weight_bytes};
  const bool can_edit = options.edits && model.can_edit();
  // Nobody sees these pictures, so only what the user chose deserves a note.
  Observer silent;
  for (const std::string& prompt : prompts) {
    request.prompt = prompt;
    request.seed = run.jobs.size();
    // The last is one of them, so that some are held out.
    const bool edits = can_edit && (prompts.size() - run.jobs.size()) % 2 == 1;
    request.references.assign(edits ? 1 : 0,
                              edits ? dead_leaves({side, side}, request.seed) : Input());
    request.reference_size = edits ? std::optional(side) : std::nullopt;
    run.jobs.push_back(model.is_synthetic()
                           ? make_random_job(model, request, kRandomTokens)
                           : make_job(model, request, options.prompts.empty() ? silent : observer));
  }
  return run;
}

Workbench::Workbench(std::span<const BoundComponent> components, std::span<const Work> work,
                     const CalibrationRun& run, Backend& backend, Observer& observer,
                     LayerHooks* hooks)
    : hooks_(hooks), workspace_(backend, observer) {
  for (const Work& piece : work) working_ = std::max(working_, working_bytes(piece, hooks));
  const int64_t room = room_on(backend, run.memory_limit);
  // Pinning would take as much host memory as the dense model.
  Placement placement = place(components, room - working_, Home::kFile);
  if (placement.device_bytes + working_ > room) {
    fail_to_fit(backend, run.memory_limit, room, placement.device_bytes + working_, "calibration",
                "choose a smaller --calibration-size or the scheme fp8");
  }
  if (run.brief_weight_bytes && placement.device_bytes > *run.brief_weight_bytes) {
    placement = place(components, *run.brief_weight_bytes, Home::kFile);
  } else if (!placement.streamed.empty()) {
    observer.notice(fmt::format("to fit calibration in memory, {}.", describe(placement)));
  }
  weights_ = std::make_unique<Residence>(std::move(placement), backend);
  for (const BoundComponent& component : components)
    weights_->load(component.all(), "load to calibrate", observer);
}

std::vector<BoundComponent> components_to_run(const OpenModel& model, const CalibrationRun& run,
                                              bool transformer) {
  std::vector<BoundComponent> components = model.components();
  std::erase_if(components, [&](const BoundComponent& component) {
    return component.name != kTextEncoder && !(transformer && component.name == kTransformer);
  });
  if (std::ranges::any_of(run.jobs, [](const Job& job) { return !readers_for(job).empty(); }))
    components.insert(components.end(), model.readers().begin(), model.readers().end());
  return components;
}

}  // namespace linocut
