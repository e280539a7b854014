#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"
#include "linocut/model.h"

namespace linocut {

// Finds the files of a model in diffusers' layout, some of whose components may be replaced. It
// fetches a file only when that is asked for, and checks it if it is part of a checkpoint.
class ModelFiles {
 public:
  ModelFiles(const ModelSource& source, Observer& observer);

  const Location& root() const { return root_; }
  // Null unless linocut wrote the folder.
  const Receipt* receipt() const { return checkpoint_ ? &checkpoint_->receipt() : nullptr; }

  fs::path index_path() const;
  fs::path config_path(const std::string& component) const;
  TensorSet tensors(const std::string& component) const;
  // The tokenizer's file or folder, and every file in it that the tokenizer reads.
  fs::path tokenizer_path() const;
  std::vector<fs::path> tokenizer_files() const;

 private:
  struct Place {
    Location folder;
    std::optional<Location> file;  // if the user named one
    std::shared_ptr<const Checkpoint> checkpoint;

    std::string name() const { return folder.path().filename().string(); }
  };

  Place own_place(const std::string& component) const;
  Place place_of(const std::string& component) const;
  fs::path small_file(const Place& place, const std::string& name) const;

  const Observer& observer_;
  Location root_;
  std::shared_ptr<const Checkpoint> checkpoint_;
  std::map<std::string, Place> replaced_;
};

}  // namespace linocut
