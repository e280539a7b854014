#pragma once

#include <future>

#include "linocut/pipeline.h"
#include "ops/backend.h"

namespace linocut {

// A back end that is opened in the background, since a CUDA context takes a while, or else not
// before it is needed.
class Device {
 public:
  // "auto" takes a card if one is usable, and otherwise the CPU, with a notice.
  Device(const PipelineOptions& options, std::launch when, Observer& observer);

  Backend& backend();
  std::optional<int64_t> memory_limit() const { return memory_limit_; }

 private:
  struct Opened {
    std::unique_ptr<Backend> backend;
    std::string notice;
  };

  static Opened open(const std::string& name);

  Observer& observer_;
  std::optional<int64_t> memory_limit_;
  std::future<Opened> opening_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace linocut
