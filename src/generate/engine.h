#pragma once

#include "generate/render.h"
#include "ops/workspace.h"
#include "runtime/adapters.h"
#include "runtime/device.h"
#include "runtime/low_rank.h"
#include "runtime/merge.h"
#include "runtime/residence.h"

namespace linocut {

// How a model's dense layers are quantized as they load.
struct Quantizer {
  std::function<bool(const std::string& component)> needs_dense;
  std::function<Recipe(OpenModel&, Device&)> recipe;
};

// A model on a device: loads it when first needed, plans memory, and runs work.
class Engine {
 public:
  Engine(const PipelineOptions& options, Quantizer quantizer, Observer& observer);

  ModelInfo info() const { return model_.info(&overlay_); }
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
  void load_for(const Job& job);
  // For the model's usual image, or else for the smallest.
  void load_for_any();
  // With a log, each operation is appended to it and stamped.
  Rendering run(const Job& job, std::vector<Op>* log = nullptr);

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
  Work overlaid(Work work) const;
  // Makes room for the job, and gives the memory that it works in and its strips.
  std::pair<int64_t, int> fit(const Job& job);
  // Drops the weights once it pays to load them again with less streamed.
  void reconsider_streaming(int64_t working);
  bool has_room(int64_t working) const;
  void make_room(int64_t working, std::string_view what);
  void load(Placement placement);

  Observer& observer_;
  Device device_;  // first, so that it opens while the rest is read
  OpenModel model_;
  Quantizer quantizer_;
  AttentionBits attention_;
  std::optional<Workspace> workspace_;  // once the model is bound
  Adapters adapters_;
  std::optional<LowRankTerms> low_rank_;
  std::optional<Merge> merge_;
  Overlay overlay_;
  std::unique_ptr<Residence> weights_;
  Patience patience_;
  std::future<void> hashing_;  // beside calibration and loading
  bool hashed_ = false;
  PromptCache prompts_;
  Usage usage_;
};

}  // namespace linocut
