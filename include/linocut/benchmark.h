#pragma once

#include "linocut/pipeline.h"

namespace linocut {

struct BenchmarkOptions {
  Request request;  // its prompts are not used: each run draws new token ids
  int prompt_tokens = 26;
  // Made-up pictures. A request with a strength and no source gets one as that too.
  int references = 0;
  int runs = 5;          // after one that warms up
  bool profile = false;  // one more run, which times each operation
};

// All calls of one operation at one shape, in one image.
struct OperationTime {
  std::string name;
  int calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

struct BenchmarkResult {
  ModelInfo model;
  Settings settings;
  Timings medians;
  double first_image_s = 0;
  Usage usage;
  std::vector<OperationTime> profile;  // the slowest first
  // With pictures: to read and resize them, and for an image from the same ones and a new prompt.
  double read_s = 0;
  double again_s = 0;
};

BenchmarkResult benchmark(const PipelineOptions& pipeline, const BenchmarkOptions& options,
                          Observer& observer);

}  // namespace linocut
