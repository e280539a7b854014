#pragma once

#include "generate/job.h"
#include "ops/workspace.h"
#include "runtime/device.h"
#include "runtime/residence.h"

namespace linocut {

// What a model is run on, to choose or measure its recipe.
struct CalibrationRun {
  std::vector<Job> jobs;
  size_t fitting = 0;  // the first so many; the rest are held out
  // A brief run takes only a few steps of each schedule, and keeps no more weights than this.
  std::optional<int64_t> brief_weight_bytes;
  std::optional<int64_t> memory_limit;

  std::span<const Job> held_out() const { return std::span(jobs).subspan(fitting); }
};

CalibrationRun plan_calibration(OpenModel& model, const CalibrationOptions& options,
                                std::optional<int64_t> brief_weight_bytes, Observer& observer);

// Loads components of a model, runs some work on them, and lets go of them. Layers that do not fit
// are streamed for each use.
class Workbench {
 public:
  // With room for work like this.
  Workbench(std::span<const BoundComponent> components, std::span<const Work> work,
            const CalibrationRun& run, Backend& backend, Observer& observer,
            LayerHooks* hooks = nullptr);
  void run(const Work& work) {
    workspace_.run(work, std::max(working_, working_bytes(work, hooks_)), weights_.get(), hooks_);
  }

 private:
  LayerHooks* hooks_;
  int64_t working_ = 0;
  std::unique_ptr<Residence> weights_;
  Workspace workspace_;
};

// The encoders that the run needs, and with `transformer` that too.
std::vector<BoundComponent> components_to_run(const OpenModel& model, const CalibrationRun& run,
                                              bool transformer);

}  // namespace linocut
