#pragma once

#include "checkpoint/model_files.h"
#include "models/model.h"
#include "tokenizer/tokenizer.h"

namespace linocut {

// A model whose configs have been read. Binding then opens its weight files, and loading reads
// them.
class OpenModel {
 public:
  OpenModel(const ModelSource& source, Observer& observer);

  const Model& model() const { return *model_; }
  const Family& family() const { return *family_; }
  // Null if it cannot be told.
  const Variant* variant() const { return variant_; }
  // Not for a synthetic model.
  const ModelFiles& files() const { return files_.value(); }
  Tokenizer open_tokenizer() const;

  void bind(Scheme scheme);
  // Of all components, or of one.
  std::span<const Binding> bindings() const { return bindings_; }
  std::span<const Binding> bindings(size_t component) const;

  ModelInfo info() const;

 private:
  std::optional<ModelFiles> files_;
  const Family* family_ = nullptr;
  const Variant* variant_ = nullptr;
  std::unique_ptr<Model> model_;
  std::vector<Binding> bindings_;
  std::vector<size_t> component_ends_;
};

// For messages.
std::string variant_names(std::span<const Family> among);

}  // namespace linocut
