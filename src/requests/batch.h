#pragma once

#include "requests/series.h"

namespace linocut {

// One line of a file of prompts.
struct BatchEntry {
  Series series;
  std::string place;  // the file and the line
  int number = 0;     // from 1, over the lines that are not blank
  // Of all that decides its pictures, so a file of such a name is done, and no other is replaced.
  std::string fingerprint;

  struct Missing {
    fs::path file;
    uint64_t seed;
  };

  std::vector<Missing> missing_from(const fs::path& folder) const;
};

// A line is a prompt, or a JSON object with one.
std::vector<BatchEntry> read_batch(const fs::path& path, const Series& defaults,
                                   const PipelineOptions& options, const Pipeline& pipeline);

// Refuses now a LoRA that cannot be applied or a size that does not fit, and leaves room for all.
void load_for(std::span<const BatchEntry> entries, Pipeline& pipeline);

}  // namespace linocut
