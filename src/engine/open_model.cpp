#include "engine/open_model.h"

#include <fmt/ranges.h>

#include "checkpoint/loader.h"
#include "checkpoint/synthetic.h"
#include "core/fail.h"

namespace linocut {
namespace {

const Variant* find_variant(const Family& family, const std::string& name) {
  for (const Variant& variant : family.variants) {
    if (variant.name == name || variant.repository == name) return &variant;
  }
  return nullptr;
}

const Family& family_with_variant(const std::string& name) {
  for (const Family& family : families()) {
    if (find_variant(family, name) != nullptr) return family;
  }
  fail("{:?} is not a known architecture. Choose from {}.", name, variant_names(families()));
}

const Family& family_of(const Config& index) {
  std::vector<std::string> classes;
  for (const Family& family : families()) {
    if (index.text("_class_name") == family.pipeline_class) return family;
    classes.push_back(family.pipeline_class);
  }
  index.refuse("_class_name", fmt::format("{}", fmt::join(classes, ", ")));
}

ComponentInfo describe(const std::string& name, std::span<const Binding> bindings) {
  ComponentInfo info{.name = name, .resident_bytes = resident_bytes(bindings)};
  for (const Binding& binding : bindings) {
    info.parameters += binding.values.elements();
    ++info.stored_types[binding.values.type_name];
    if (binding.weight != nullptr && binding.weight->type == DType::kFp8) ++info.quantized_layers;
  }
  info.precision = info.quantized_layers > 0 ? "fp8" : "bf16";
  return info;
}

}  // namespace

std::string variant_names(std::span<const Family> among) {
  std::vector<std::string> names;
  for (const Family& family : among) {
    for (const Variant& variant : family.variants) names.push_back(variant.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

OpenModel::OpenModel(const ModelSource& source, Observer& observer) {
  std::vector<std::string> clues;  // to the variant, the surest first
  if (source.synthetic) {
    family_ = &family_with_variant(source.model);
    model_ = family_->create(family_->full_size_config);
    clues = {source.model};
  } else {
    const ModelFiles& files = files_.emplace(source, observer);
    family_ = &family_of(Config(files.index_path()));
    model_ =
        family_->create([&](const std::string& name) { return Config(files.config_path(name)); });
    clues = {files.root().repository(), files.manifest().value_or(Manifest()).variant,
             model_->likely_variant()};
  }
  variant_ = find_variant(*family_, source.variant);
  if (variant_ == nullptr && !source.variant.empty()) {
    fail("{:?} is not a variant of {}. Choose from {}.", source.variant, family_->name,
         variant_names({family_, 1}));
  }
  for (const std::string& clue : clues) {
    if (variant_ == nullptr && !clue.empty()) variant_ = find_variant(*family_, clue);
  }
}

Tokenizer OpenModel::open_tokenizer() const {
  const fs::path path = files().tokenizer_path();
  Tokenizer tokenizer(path);
  if (tokenizer.vocabulary_size() > model_->limits().vocabulary) {
    fail("{}: has {} tokens, and the text encoder knows {}. Use the encoder's own tokenizer.",
         path.string(), tokenizer.vocabulary_size(), model_->limits().vocabulary);
  }
  return tokenizer;
}

void OpenModel::bind(Scheme scheme) {
  bindings_.clear();
  component_ends_.clear();
  for (const Component& component : model_->components()) {
    const TensorSet set =
        files_ ? files_->tensors(component.name) : synthetic_tensors(component.weights);
    const std::vector<Binding> bound = linocut::bind(component.weights, set, scheme);
    bindings_.insert(bindings_.end(), bound.begin(), bound.end());
    component_ends_.push_back(bindings_.size());
  }
}

std::span<const Binding> OpenModel::bindings(size_t component) const {
  const size_t begin = component == 0 ? 0 : component_ends_[component - 1];
  return bindings().subspan(begin, component_ends_[component] - begin);
}

ModelInfo OpenModel::info() const {
  ModelInfo info{.family = family_->name, .side = family_->side};
  if (variant_ != nullptr) info.variant = variant_->name;
  if (files_ && files_->manifest()) info.format_version = files_->manifest()->format_version;
  for (size_t i = 0; i < component_ends_.size(); ++i) {
    info.components.push_back(describe(model_->components()[i].name, bindings(i)));
  }
  return info;
}

}  // namespace linocut
