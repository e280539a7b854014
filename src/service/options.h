#pragma once

#include "linocut/pipeline.h"

namespace linocut::service {

constexpr size_t kMaxBodyBytes = 1 << 20;
constexpr size_t kMaxUploadBytes = 64 << 20;

struct Options {
  PipelineOptions pipeline;
  Request defaults;
  std::string name;                          // of the model, if not its own
  std::string api_key;                       // without one, only this machine is served
  std::map<std::string, std::string> loras;  // from the names that requests may use, to files

  int max_queue = 16;  // requests that wait
  int max_prompt_bytes = 32 << 10;
  int max_pixels = 2048 * 2048;
  int max_steps = 100;
  int max_count = 4;
};

}  // namespace linocut::service
