#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file.h"

namespace linocut {

// Where a ComfyUI keeps things: the folders of models/, and those of its extra_model_paths.yaml.
class ComfyFolder {
 public:
  enum class Shelf : uint8_t { kTransformers, kCheckpoints, kEncoders, kVaes, kLoras };

  struct Entry {
    std::string name;  // below its shelf's folder, as ComfyUI shows it
    fs::path path;
  };

  // The one in whose folders this model lies, at any depth.
  static std::optional<ComfyFolder> around(const fs::path& model);
  // From its own folder, its models/, or a folder of transformers in that.
  static std::optional<ComfyFolder> at(const fs::path& folder);

  const fs::path& path() const { return models_.front(); }
  // Files of weights. An index stands for its shards.
  std::vector<Entry> files(Shelf shelf) const;
  // One of the vocabularies that come with ComfyUI's code, by its folder's name.
  std::optional<fs::path> tokenizer(const std::string& name) const;

 private:
  explicit ComfyFolder(std::vector<fs::path> models) : models_(std::move(models)) {}

  std::vector<fs::path> models_;  // the folders that hold shelves, the nearest first
};

bool has_weights_extension(const fs::path& path);

}  // namespace linocut
