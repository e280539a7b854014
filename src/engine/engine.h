#pragma once

#include <future>

#include "engine/open_model.h"
#include "engine/render.h"

namespace linocut {

// A model on a device: loads it when first needed, plans memory, and runs jobs.
class Engine {
 public:
  Engine(const PipelineOptions& options, Observer& observer);

  const OpenModel& open_model() const { return model_; }
  Observer& observer() const { return observer_; }
  Backend& backend();
  Usage usage() const;

  Settings settle(const Request& request) const;
  std::vector<int32_t> tokenize(const std::string& prompt);
  // Loads the weights and sizes the arena, or refuses if the job does not fit.
  void make_room(const Job& job);
  // With a log, each operation is appended to it and stamped.
  Result run(Job job, std::vector<Op>* log = nullptr);

 private:
  struct OpenBackend {
    std::unique_ptr<Backend> backend;
    std::string notice;
  };

  static OpenBackend open_device(const std::string& device);

  Observer& observer_;
  Scheme scheme_;
  // A CUDA context takes a while to start, and configs and the tokenizer are read meanwhile.
  std::shared_future<OpenBackend> device_;
  OpenModel model_;
  std::optional<Tokenizer> tokenizer_;
  bool bound_ = false;
  std::shared_ptr<std::byte> weights_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  Usage usage_;
};

}  // namespace linocut
