#pragma once

#include <optional>
#include <set>

#include "catalog/comfy_folder.h"
#include "catalog/location.h"
#include "checkpoint/checkpoint.h"
#include "formats/foreign_receipt.h"
#include "linocut/model.h"

namespace linocut {

// Finds the files of a model in diffusers' layout, some or all of whose components may come from
// elsewhere. It fetches a file only when that is asked for, and holds it to any receipt.
class ModelFiles {
 public:
  // If the source names one component in place of a model, there is no base yet.
  ModelFiles(const ModelSource& source, Observer& observer);

  bool names_one_component() const { return lone_.has_value(); }
  // It was taken for a transformer, and is another component.
  void move_lone_to(const std::string& component);
  // If it is an all-in-one checkpoint, its other components serve where none was given.
  void use_bundled();
  void replace(const std::string& component, const Location& given);
  bool has_base() const { return base_.has_value(); }
  // A hub repository, at the revision that a receipt asks for.
  void set_base(const std::string& repository);

  // What the source named.
  const Location& named() const { return named_; }
  const Location& root() const { return base_ ? *base_ : named_; }
  // What people call the model and its transformer: the names of files, folders and repositories.
  std::vector<std::string> names() const;
  // The ComfyUI that it lies in.
  const std::optional<ComfyFolder>& comfy() const { return comfy_; }
  Observer& observer() const { return observer_; }
  // A component's file or folder.
  fs::path path_of(const std::string& component) const;
  // Whether it comes from an all-in-one checkpoint.
  bool is_bundled(const std::string& component);
  bool is_replaced(const std::string& component) const { return replaced_.contains(component); }
  // Null unless linocut wrote the base.
  const Receipt* receipt() const { return checkpoint_ ? &checkpoint_->receipt() : nullptr; }

  // These two are the base's, if there is one.
  std::optional<fs::path> index_path() const;
  std::optional<fs::path> base_config_path(const std::string& component) const;
  // The one that came with a replacement.
  std::optional<fs::path> own_config_path(const std::string& component);
  // One in a replacement's metadata, or in its folder.
  std::optional<Location> tokenizer_with(const std::string& component);
  const TensorSet& tensors(const std::string& component);
  // Those that a reader would be among, and what to do if it is not.
  TensorSet tensors_for_reader(const std::string& reader);
  std::string remedy_for_lack_of(const std::string& reader) const;
  // The tokenizer's file or folder, and every file in it that the tokenizer reads.
  fs::path tokenizer_path() const;
  std::vector<fs::path> tokenizer_files() const;

  // By a path, a name in the loras/ of the model's ComfyUI, or a hub id.
  Location find_lora(const std::string& name, Observer& observer) const;

  // Checks the base against the transformer's receipt, and gives the SHA-256 that files must have,
  // by that receipt and by the source. It knows the files of tensors() so far.
  std::multimap<fs::path, std::string> pinned_hashes() const;
  // The files of tensors() so far.
  const std::set<fs::path>& opened() const { return opened_; }
  // Those, and every other file that the model is made of.
  std::vector<fs::path> paths() const;
  // Differs once one of the model's files is another, or has been written. Fetches no weights.
  std::string stamp() const;

 private:
  struct Place {
    Location folder;
    std::optional<Location> file;  // if the user named one
    std::shared_ptr<const Checkpoint> checkpoint;

    std::string name() const { return folder.path().filename().string(); }
  };

  static Place place_at(const Location& given, const std::string& component);
  Place base_place(const std::string& component) const;
  Place place_of(const std::string& component) const;
  static std::vector<std::string> tokenizer_names(const Place& place);
  static std::vector<Location> weights_in(const Place& place);
  std::vector<Location> locations() const;
  fs::path small_file(const Place& place, const std::string& name) const;
  bool has_folder_to_itself(const std::string& component);
  const TensorSet& read_whole(const Place& place);
  TensorSet read(const Place& place, bool has_receipt);
  TensorSet read_with_receipt(const Place& place);

  Observer& observer_;
  Location named_;
  std::optional<ComfyFolder> comfy_;
  std::optional<Place> lone_;
  std::optional<Location> base_;
  std::shared_ptr<const Checkpoint> checkpoint_;
  std::map<std::string, Place> replaced_;
  std::map<std::string, TensorSet> tensors_;
  std::map<fs::path, std::shared_ptr<const TensorSet>> whole_files_;
  std::optional<ForeignReceipt> foreign_receipt_;
  std::map<std::string, std::string> pins_;
  std::set<fs::path> opened_;
};

}  // namespace linocut
