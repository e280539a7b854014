#pragma once

#include "checkpoint/binding.h"
#include "checkpoint/model_files.h"
#include "linocut/pipeline.h"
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
  const Variant& nearest_variant() const {
    return variant_ != nullptr ? *variant_ : family_->variants[0];
  }
  int side() const { return nearest_variant().side; }
  bool is_synthetic() const { return !files_; }
  // Neither is there for a synthetic model.
  const ModelFiles& files() const { return files_.value(); }
  const Tokenizer& tokenizer();

  // Each layer then has the form that its file has.
  void bind();
  // Dense layers that the recipe names will be quantized as they are read.
  void apply(const Recipe& recipe);
  // For images of this size.
  void choose_attention(AttentionBits bits, Grid image);
  const std::vector<BoundComponent>& components() const { return components_; }
  std::vector<const BoundLayer*> layers() const;
  int64_t weight_bytes() const;

  ModelInfo info() const;

 private:
  std::optional<ModelFiles> files_;
  const Family* family_ = nullptr;
  const Variant* variant_ = nullptr;
  std::unique_ptr<Model> model_;
  std::optional<Tokenizer> tokenizer_;
  std::vector<BoundComponent> components_;
};

[[noreturn]] void fail_as_quantized(const BoundLayer& layer);

// For messages.
std::string variant_names(std::span<const Family> among);

}  // namespace linocut
