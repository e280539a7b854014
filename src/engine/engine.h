#pragma once

#include "engine/adapters.h"
#include "engine/device.h"
#include "engine/render.h"
#include "ops/workspace.h"

namespace linocut {

// A model on a device: loads it when first needed, plans memory, and runs work.
class Engine {
 public:
  // A recipe takes the place of the options' quantization.
  Engine(const PipelineOptions& options, Observer& observer, std::optional<Recipe> recipe = {});

  const OpenModel& open_model() const { return model_; }
  Backend& backend() { return device_.backend(); }
  Usage usage();

  Job make_job(const Request& request) { return linocut::make_job(model_, request, observer_); }
  // For the work from now on.
  void use_loras(const std::vector<Lora>& loras);
  // Loads the weights, unless they and the work, which `what` describes, do not fit.
  void compute(const Work& work, std::string_view what);
  // With a log, each operation is appended to it and stamped.
  Rendering run(Job job, std::vector<Op>* log = nullptr);

 private:
  void prepare();
  void load();

  Observer& observer_;
  Device device_;  // first, so that it opens while the rest is read
  OpenModel model_;
  Quantization quantization_;
  AttentionBits attention_;
  std::optional<Recipe> recipe_;
  std::optional<Workspace> workspace_;  // once the model is bound
  std::vector<std::shared_ptr<std::byte>> weights_;
  std::optional<Adapters> adapters_;
  std::shared_future<void> hashing_;  // beside the loading
  PromptCache prompts_;
  Usage usage_;
};

}  // namespace linocut
