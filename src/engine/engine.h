#pragma once

#include "engine/adapters.h"
#include "engine/device.h"
#include "engine/low_rank.h"
#include "engine/merge.h"
#include "engine/render.h"
#include "engine/weights.h"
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
  Observer& observer() const { return observer_; }

  Job make_job(const Request& request) { return linocut::make_job(model_, request, observer_); }
  // For the work from now on.
  void use_loras(const std::vector<Lora>& loras);
  // Loads the weights so that they leave room for the work, which `what` describes.
  void compute(const Work& work, std::string_view what);
  // All that run() would do before it computes.
  void load_for(Job job);
  // For the model's usual image, or else for the smallest.
  void load_for_any();
  // With a log, each operation is appended to it and stamped.
  Rendering run(Job job, std::vector<Op>* log = nullptr);

 private:
  // Runs the task, and fails if a file that it may have read has changed.
  void watching_files(const std::function<void()>& task);
  void prepare();
  void start_hashing();
  void finish_hashing();
  const std::vector<BoundComponent>& components() const;
  int64_t low_rank_bytes() const { return low_rank_ ? low_rank_->bytes() : 0; }
  int64_t room();
  Placement placement_for(int64_t room);
  // Chooses the job's strips, makes room for it, and gives the memory that it works in.
  int64_t fit(Job& job);
  // Drops the weights once it pays to load them again with less streamed.
  void reconsider_streaming(int64_t working);
  bool has_room(int64_t working) const;
  void make_room(int64_t working, std::string_view what);
  void load(Placement placement);

  Observer& observer_;
  Device device_;  // first, so that it opens while the rest is read
  OpenModel model_;
  Quantization quantization_;
  AttentionBits attention_;
  std::optional<Recipe> recipe_;
  std::optional<Workspace> workspace_;  // once the model is bound
  Adapters adapters_;
  std::optional<LowRankTerms> low_rank_;
  std::optional<Merge> merge_;
  std::unique_ptr<Weights> weights_;
  Patience patience_;
  std::future<void> hashing_;  // beside calibration and loading
  bool hashed_ = false;
  PromptCache prompts_;
  Usage usage_;
};

}  // namespace linocut
