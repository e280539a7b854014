#pragma once

#include "pipeline/pictures.h"

namespace linocut {

// One prompt of a list.
struct BatchEntry {
  Series series;
  std::string place;  // the file and the line
  int number = 0;     // from 1, over the prompts
  // Of all that decides its pictures, so a whole PNG of such a name is done.
  std::string fingerprint;

  struct Missing {
    fs::path file;
    uint64_t seed;
  };

  std::vector<Missing> missing_from(const fs::path& folder) const;
};

std::vector<BatchEntry> read_batch(const fs::path& path, const Series& defaults,
                                   const PipelineOptions& options, const Pipeline& pipeline);

// Writes a missing picture. False if another run has done so meanwhile, whose picture stays.
bool add_to_batch(const fs::path& file, std::string_view png);

// Refuses now a LoRA that cannot be applied or a size that does not fit, and leaves room for all.
void load_for(std::span<const BatchEntry> entries, Pipeline& pipeline);

}  // namespace linocut
