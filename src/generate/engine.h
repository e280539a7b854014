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

struct Task {
  // It may decode in so many strips, to take less memory.
  std::function<void(Context&, int strips)> work;
  std::string what;                     // for messages
  std::vector<std::string> components;  // whose weights it reads, or none for all but the readers
  std::vector<std::string> readers;     // and these, which have been added to the model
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

  OpenModel& open_model() { return model_; }
  Job make_job(const Request& request, const Array& prompt = {}, const Array& negative = {}) {
    return linocut::make_job(model_, request, observer_, prompt, negative, &pictures_);
  }
  Job make_random_job(const Request& request, int tokens) {
    return linocut::make_random_job(model_, request, tokens, &pictures_);
  }
  // Whatever was computed for earlier requests.
  void forget();
  // Both are for the work from now on.
  void use_loras(const std::vector<Lora>& loras);
  void use_size(Grid image) { overlay_.packed = model_.packed_layers(attention_, image); }
  // Loads the weights so that they leave room for the task, and runs it.
  void compute(const Task& task);
  // All that run() would do before it computes.
  void load_for(const Job& job);
  // For the model's usual image, or else for the smallest.
  void load_for_any();
  // With a log, each operation is appended to it and stamped.
  Rendering run(const Job& job, std::vector<Op>* log = nullptr);
  // The same without decoding.
  std::vector<float> sample(const Job& job);
  void unload();

 private:
  // Runs the task, and fails if a file that it may have read has changed.
  void watching_files(const std::function<void()>& task);
  void prepare();
  void start_hashing();
  void finish_hashing();
  // Those that have been needed since the last unloading.
  std::vector<BoundComponent> components() const;
  int64_t low_rank_bytes() const { return low_rank_ ? low_rank_->bytes() : 0; }
  int64_t room();
  Placement placement_for(int64_t room);
  Work overlaid(const Task& task, int strips) const;
  // Makes room for the task, and gives the memory that it works in and its strips.
  std::pair<int64_t, int> fit(const Task& task);
  Task begin(const Job& job, decltype(Task::work) work);
  const PreviewMap* previews_for(const Task& task);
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
  std::set<std::string> needed_;
  std::set<std::string> loaded_;
  Patience patience_;
  std::future<void> hashing_;  // beside calibration and loading
  bool hashed_ = false;
  PictureCache pictures_;
  Encodings encodings_;
  std::optional<PreviewMap> preview_map_;
  Usage usage_;
};

}  // namespace linocut
