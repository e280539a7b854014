#pragma once

#include <memory>

#include "formats/recipe.h"
#include "ops/backend.h"
#include "weights/weight_list.h"

namespace linocut {

// A quantized weight's scales stand under its name and this.
constexpr const char* kScaleSuffix = "_scale";

// For a model that is on no device.
inline const FormChooser kUsualForms;

// A stored tensor, matched to its place in a weight.
struct Binding {
  std::string name;
  WeightKind kind;
  StoredTensor values;
  std::optional<StoredTensor> scales;  // of quantized values
  Tensor* weight = nullptr;            // null for a host table
  int64_t first = 0;                   // row in the weight, or column if that is a vector
  float addend = 0;
  bool keeps_type = false;  // in a checkpoint, since it may be used in more than one

  // What dense values go through before they are quantized.
  std::shared_ptr<const std::vector<float>> column_factors;
  int rotation = 1;
  float fp4_scale = 0;
};

// A large linear layer, or several that share an input.
struct BoundLayer {
  std::string component;
  std::vector<std::string> names;
  Layer* layer = nullptr;
  const FormChooser* forms = &kUsualForms;
  bool packable = false;  // it feeds attention that can run in 8 bits
  LayerRecipe recipe;
  std::vector<Binding> bindings;  // one for each name, and perhaps smoothing vectors

  // If it stays in another program's form, what that is called for each name. It then has no
  // recipe.
  std::vector<std::string> foreign_formats;
  std::shared_ptr<std::vector<Layer>> segments;

  bool is_dense() const { return recipe.scheme == Scheme::kNone && foreign_formats.empty(); }
  std::string format_of(size_t name) const;
  // The layer that runs one of the names, and what its input is multiplied by, if anything.
  Layer& layer_of(size_t name) const { return segments ? (*segments)[name] : *layer; }
  const std::vector<float>& smoothing_of(size_t name) const;
  // What the name's stored values stand for, without smoothing or rotation.
  StoredTensor weights_of(size_t name) const;
  std::string key() const { return component + "/" + names[0]; }
  int64_t parameters() const { return layer->weight.rows * layer->weight.cols; }
};

struct BoundComponent {
  std::string name;
  std::vector<Binding> fixed;  // never quantized
  std::vector<BoundLayer> layers;
  std::string dialect;
  std::map<std::string, StoredTensor> unused;

  std::vector<Binding> all() const;
  int quantized_layers() const;
};

// What becomes of another program's quantized layers. Those that are not large are always decoded.
enum class Foreign : uint8_t { kKeepPacked, kDecode };

// Accounts for every tensor on both sides, and gives each weight the type that its file has.
BoundComponent bind(const std::string& component, const WeightList& list, TensorSet set,
                    Foreign foreign, const FormChooser& forms = kUsualForms);

// For Binding::column_factors. Null for no smoothing.
std::shared_ptr<const std::vector<float>> inverse_of(std::vector<float> smoothing);

// The same dense layer, to be quantized into `target` as it is read.
BoundLayer with_recipe(BoundLayer dense, const LayerRecipe& recipe, Layer& target);

}  // namespace linocut
