#include "engine/open_model.h"

#include <fmt/ranges.h>

#include <set>

#include "checkpoint/loader.h"
#include "checkpoint/synthetic.h"
#include "core/fail.h"

namespace linocut {
namespace {

const Variant* find_variant(const Family& family, const std::string& name) {
  if (name.empty()) return nullptr;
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

ComponentInfo describe(const BoundComponent& component, DType dense_type) {
  ComponentInfo info{.name = component.name, .quantized_layers = component.quantized_layers()};
  const auto count = [&](std::span<const Binding> bindings) {
    info.resident_bytes += resident_bytes(bindings);
    for (const Binding& binding : bindings) ++info.stored_types[binding.values.type_name];
  };
  count(component.fixed);
  for (const Binding& binding : component.fixed) info.parameters += binding.values.elements();
  std::set<std::string> schemes;
  for (const BoundLayer& layer : component.layers) {
    count(layer.bindings);
    info.parameters += layer.parameters();
    info.large_parameters[name_of(layer.recipe.scheme)] += layer.parameters();
    if (layer.layer->eight_bit_attention) ++info.eight_bit_attentions;
    schemes.insert(layer.recipe.scheme == Scheme::kNone ? "bf16" : name_of(layer.recipe.scheme));
  }
  if (schemes.empty()) schemes.insert(dense_type == DType::kF32 ? "fp32" : "bf16");
  info.precision = fmt::format("{}", fmt::join(schemes, "+"));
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
  const DType vae_type = source.vae_in_f32 ? DType::kF32 : DType::kBf16;
  if (source.synthetic) {
    family_ = &family_with_variant(source.model);
    const auto built_in = [&](const std::string& name) {
      const auto found = family_->full_size.find(name);
      return Config(found == family_->full_size.end() ? "{}" : found->second,
                    "the built-in " + name);
    };
    model_ = family_->create({built_in, vae_type});
    clues = {source.model};
  } else {
    const ModelFiles& files = files_.emplace(source, observer);
    const Config index(files.index_path());
    family_ = &family_of(index);
    const auto stored = [&](const std::string& name) {
      return name == Blueprint::kIndex ? index : Config(files.config_path(name));
    };
    model_ = family_->create({stored, vae_type});
    clues = {files.root().repository(), files.receipt() != nullptr ? files.receipt()->variant : "",
             index.text("_linocut_variant"), model_->likely_variant()};
  }
  variant_ = find_variant(*family_, source.variant);
  if (variant_ == nullptr && !source.variant.empty()) {
    fail("{:?} is not a variant of {}. Choose from {}.", source.variant, family_->name,
         variant_names({family_, 1}));
  }
  for (const std::string& clue : clues) {
    if (variant_ == nullptr) variant_ = find_variant(*family_, clue);
  }
}

const Tokenizer& OpenModel::tokenizer() {
  if (tokenizer_) return *tokenizer_;
  const fs::path path = files().tokenizer_path();
  Tokenizer tokenizer(path);
  if (tokenizer.vocabulary_size() > model_->limits().vocabulary) {
    fail("{}: has {} tokens, and the text encoder knows {}. Use the encoder's own tokenizer.",
         path.string(), tokenizer.vocabulary_size(), model_->limits().vocabulary);
  }
  return tokenizer_.emplace(std::move(tokenizer));
}

void OpenModel::bind() {
  std::vector<BoundComponent> bound;
  for (const auto& [name, weights] : model_->components()) {
    bound.push_back(
        linocut::bind(name, weights, files_ ? files_->tensors(name) : synthetic_tensors(weights)));
  }
  components_ = std::move(bound);
}

void OpenModel::apply(const Recipe& recipe) {
  for (BoundComponent& component : components_) {
    for (BoundLayer& layer : component.layers) {
      const auto wanted = recipe.find(layer.key());
      if (wanted == recipe.end()) continue;
      if (layer.recipe.scheme == Scheme::kNone) {
        layer = with_recipe(layer, wanted->second, *layer.layer);
      } else if (layer.recipe.scheme != wanted->second.scheme) {
        fail_as_quantized(layer);
      }
    }
  }
}

void OpenModel::choose_attention(AttentionBits bits, Grid image) {
  // Below this, packing takes more time than 8 bits save, and they would only cost accuracy.
  constexpr int kLeastTokens = 3072;
  const bool pays = model_->latent_layout(image).patches().cells() >= kLeastTokens;
  for (const BoundLayer* bound : layers()) {
    const bool measured =
        bits == AttentionBits::kMeasured && pays && bound->recipe.eight_bit_attention;
    bound->layer->eight_bit_attention =
        bound->packable && (measured || bits == AttentionBits::kEight);
  }
}

std::vector<const BoundLayer*> OpenModel::layers() const {
  std::vector<const BoundLayer*> all;
  for (const BoundComponent& component : components_) {
    for (const BoundLayer& layer : component.layers) all.push_back(&layer);
  }
  return all;
}

int64_t OpenModel::weight_bytes() const {
  int64_t bytes = 0;
  for (const BoundComponent& component : components_) bytes += resident_bytes(component.all());
  return bytes;
}

ModelInfo OpenModel::info() const {
  ModelInfo info{.family = family_->name, .side = side()};
  if (variant_ != nullptr) {
    info.variant = variant_->name;
    info.description = variant_->description;
  }
  if (files_ && files_->receipt() != nullptr)
    info.format_version = files_->receipt()->format_version;
  for (size_t i = 0; i < components_.size(); ++i)
    info.components.push_back(
        describe(components_[i], model_->components()[i].weights.dense_type()));
  return info;
}

void fail_as_quantized(const BoundLayer& layer) {
  fail("{}: layer {:?} is already quantized, as {}. Start from the dense model.",
       layer.bindings[0].values.origin, layer.names[0], name_of(layer.recipe.scheme));
}

}  // namespace linocut
