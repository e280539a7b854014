#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "checkpoint/format.h"
#include "checkpoint/location.h"
#include "linocut/model.h"

namespace linocut {

// Finds the files of a model in diffusers' layout, some of whose components may be replaced. It
// fetches a file only when that is asked for.
class ModelFiles {
 public:
  ModelFiles(const ModelSource& source, Observer& observer);

  const Location& root() const { return root_; }
  // Of a checkpoint that linocut wrote.
  const std::optional<Manifest>& manifest() const { return manifest_; }
  bool is_replaced(const std::string& component) const { return replaced_.contains(component); }

  fs::path index_path() const;
  fs::path config_path(const std::string& component) const;
  TensorSet tensors(const std::string& component) const;
  // The tokenizer's file or folder, and every file in it that the tokenizer reads.
  fs::path tokenizer_path() const;
  std::vector<fs::path> tokenizer_files() const;

 private:
  Location place_of(const std::string& component) const;

  Location root_;
  std::optional<Manifest> manifest_;
  std::map<std::string, Location> replaced_;
};

}  // namespace linocut
