#pragma once

#include "catalog/file_watch.h"
#include "catalog/identity.h"
#include "linocut/pipeline.h"
#include "tokenizer/tokenizer.h"
#include "weights/binding.h"

namespace linocut {

// A model whose configs have been read. Binding then opens its weight files, and loading reads
// them.
class OpenModel {
 public:
  OpenModel(const ModelSource& source, Observer& observer, Scope scope = Scope::kWhole);

  const Model& model() const { return *model_; }
  const Family& family() const { return *identity_.family; }
  // Null if it cannot be told.
  const Variant* variant() const { return identity_.variant; }
  const Variant& nearest_variant() const {
    return variant() != nullptr ? *variant() : family().variants[0];
  }
  int side() const { return nearest_variant().side; }
  const std::map<std::string, Config>& configs() const { return identity_.configs; }
  // Empty unless the model is only that one component.
  const std::string& lone_component() const { return identity_.lone_component; }
  const WeightList& weights_of(std::string_view role) const { return model_->member(role).weights; }
  bool is_synthetic() const { return !files_; }
  // Neither is there for a synthetic model.
  const ModelFiles& files() const { return files_.value(); }
  const Tokenizer& tokenizer();

  // Each layer then has the form that its file has. In the components that `decodes`, another
  // program's layers are dense.
  void bind(const std::function<bool(const std::string& component)>& decodes,
            const FormChooser& forms = kUsualForms);
  void bind(Foreign foreign = Foreign::kKeepPacked);
  // Binds one of the parts that only pictures need, if that has not been done. They stay dense.
  void add_reader(const std::string& role);
  // All that it has and could use. One that cannot be bound gets a notice.
  void add_readers(Observer& observer);
  const std::vector<BoundComponent>& readers() const { return readers_; }
  // With the readers that have been added.
  bool can_edit() const { return nearest_variant().most_references > 0 && readers_.size() == 2; }
  // Throws ModelChanged if a weight file has changed since it was opened.
  void require_unchanged() { watch_.require_unchanged(); }
  // Once bound.
  std::multimap<fs::path, std::string> pinned_hashes() const;
  // Dense layers that the recipe names will be quantized as they are read.
  void apply(const Recipe& recipe);
  // The layers that attend in 8 bits, in an image of this size.
  std::set<const Layer*> packed_layers(AttentionBits bits, Grid image) const;
  const std::vector<BoundComponent>& components() const { return components_; }
  std::vector<const BoundLayer*> layers() const;
  int64_t weight_bytes() const;

  // By default, with attention as its recipe has it.
  ModelInfo info(const Overlay* overlay = nullptr) const;

 private:
  std::optional<ModelFiles> files_;
  FileWatch watch_;
  Identity identity_;
  bool variant_given_;
  std::unique_ptr<Model> model_;
  std::optional<Tokenizer> tokenizer_;
  std::vector<BoundComponent> components_, readers_;
};

[[noreturn]] void fail_as_quantized(const BoundLayer& layer);

}  // namespace linocut
