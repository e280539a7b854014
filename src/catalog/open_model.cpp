#include "catalog/open_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "catalog/vocabulary.h"
#include "core/fail.h"
#include "weights/loader.h"
#include "weights/synthetic.h"

namespace linocut {
namespace {

ComponentInfo describe(const BoundComponent& component, DType dense_type, const Overlay* overlay) {
  ComponentInfo info{.name = component.name,
                     .quantized_layers = component.quantized_layers(),
                     .dialect = component.dialect};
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
    info.eight_bit_attentions += overlay != nullptr
                                     ? overlay->packed.count(layer.layer)
                                     : layer.packable && layer.recipe.eight_bit_attention;
    for (size_t i = 0; i < layer.names.size(); ++i) {
      const std::string format = layer.format_of(i);
      info.large_parameters[format == "bf16" ? "none" : format] +=
          layer.bindings[i].values.elements();
      info.formats[format].push_back(layer.names[i]);
      schemes.insert(format);
    }
  }
  if (schemes.empty()) schemes.insert(dense_type == DType::kF32 ? "fp32" : "bf16");
  info.precision = fmt::format("{}", fmt::join(schemes, "+"));
  return info;
}

}  // namespace

OpenModel::OpenModel(const ModelSource& source, Observer& observer, Scope scope)
    : variant_given_(!source.variant.empty()) {
  identity_ = source.synthetic
                  ? identify_synthetic(source.model)
                  : identify(source, files_.emplace(with_hub_ids(source), observer), scope);
  if (files_) watch_.add(files_->opened());
  model_ = family().create(
      family(), {[&](const std::string& name) { return configs().at(name); },
                 source.vae_in_f32 ? DType::kF32 : DType::kBf16, !lone_component().empty()});
  if (variant() == nullptr && files().has_base())
    identity_.variant = find_variant(family(), model_->likely_variant);
}

const Tokenizer& OpenModel::tokenizer() {
  if (!tokenizer_)
    tokenizer_.emplace(open_tokenizer(files(), model_->the<TextEncoder>().vocabulary()));
  return *tokenizer_;
}

void OpenModel::bind(const std::function<bool(const std::string&)>& decodes,
                     const FormChooser& forms) {
  std::vector<BoundComponent> bound;
  for (const auto& [name, weights, component] : model_->members()) {
    if (!lone_component().empty() && name != lone_component()) continue;
    TensorSet set = files_ ? files_->tensors(name) : synthetic_tensors(weights);
    if (files_ && name == kTransformer)
      check_base_model(set, identity_, files_->root().repository(), variant_given_);
    bound.push_back(linocut::bind(name, weights, std::move(set),
                                  decodes(name) ? Foreign::kDecode : Foreign::kKeepPacked, forms));
  }
  components_ = std::move(bound);
  if (files_) watch_.add(files_->opened());
}

void OpenModel::bind(Foreign foreign) {
  bind([&](const std::string&) { return foreign == Foreign::kDecode; });
}

void OpenModel::add_reader(const std::string& role) {
  if (std::ranges::contains(readers_, role, &BoundComponent::name)) return;
  const Part& part = *std::ranges::find(family().readers, role, &Part::role);
  std::optional<Config> config = configs().at(host_of(role));
  TensorSet set;
  if (files_) {
    set = files_->tensors_for_reader(role);
    watch_.add(files_->opened());
    config = part.infer(Shapes(set), *config);
  }
  if (!config) {
    throw LacksPart(fmt::format("{}: has no {}, which these pictures need. {}",
                                files_->path_of(host_of(role)).string(), title_of(role),
                                files_->remedy_for_lack_of(role)));
  }
  auto member =
      std::make_unique<Model::Member>(role, WeightList(weights_of(host_of(role)).dense_type()));
  member->component = part.create(*config, member->weights);
  readers_.push_back(linocut::bind(role, member->weights,
                                   files_ ? std::move(set) : synthetic_tensors(member->weights),
                                   Foreign::kDecode));
  model_->add(std::move(member));
}

void OpenModel::add_readers(Observer& observer) {
  for (const Part& part : family().readers) {
    if (!lone_component().empty() && lone_component() != host_of(part.role)) continue;
    if (part.role == kVisionTower && variant() != nullptr && variant()->most_references == 0)
      continue;
    try {
      add_reader(part.role);
    } catch (const LacksPart&) {
      continue;
    } catch (const Error& error) {
      // A checkpoint lists only what linocut could bind, so there it is damage.
      if (files_ && files_->receipt() != nullptr) throw;
      observer.notice(fmt::format("the {} cannot be used. {}", title_of(part.role), error.what()));
    }
  }
}

std::multimap<fs::path, std::string> OpenModel::pinned_hashes() const {
  return files_ ? files_->pinned_hashes() : std::multimap<fs::path, std::string>();
}

void OpenModel::apply(const Recipe& recipe) {
  for (BoundComponent& component : components_) {
    for (BoundLayer& layer : component.layers) {
      const auto wanted = recipe.find(layer.key());
      if (wanted == recipe.end()) continue;
      if (layer.is_dense()) {
        layer = with_recipe(layer, wanted->second, *layer.layer);
      } else if (layer.format_of(0) != name_of(wanted->second.scheme)) {
        fail_as_quantized(layer);
      }
    }
  }
}

std::set<const Layer*> OpenModel::packed_layers(AttentionBits bits, Grid image) const {
  const bool pays = model_->latent_layout(image).patches().cells() >= kLeastEightBitTokens;
  std::set<const Layer*> packed;
  for (const BoundLayer* bound : layers()) {
    const bool measured =
        bits == AttentionBits::kMeasured && pays && bound->recipe.eight_bit_attention;
    if (bound->packable && (measured || bits == AttentionBits::kEight)) packed.insert(bound->layer);
  }
  return packed;
}

std::vector<const BoundLayer*> OpenModel::layers() const {
  std::vector<const BoundLayer*> all;
  for (const BoundComponent& component : components_) {
    for (const BoundLayer& layer : component.layers) all.push_back(&layer);
  }
  return all;
}

int64_t OpenModel::weight_bytes() const { return resident_bytes(components_); }

ModelInfo OpenModel::info(const Overlay* overlay) const {
  ModelInfo info{.family = family().name, .side = side()};
  if (files_) info.name = files_->root().public_name();
  if (variant() != nullptr) {
    info.variant = variant()->name;
    info.description = variant()->description;
    info.most_references = variant()->most_references;
  }
  if (files_ && files_->receipt() != nullptr)
    info.format_version = files_->receipt()->format_version;
  for (const BoundComponent& component : components_)
    info.components.push_back(
        describe(component, weights_of(component.name).dense_type(), overlay));
  return info;
}

void fail_as_quantized(const BoundLayer& layer) {
  fail("{}: layer {:?} is already quantized, as {}. Start from the dense model.",
       layer.bindings[0].values.origin, layer.names[0], layer.format_of(0));
}

}  // namespace linocut
