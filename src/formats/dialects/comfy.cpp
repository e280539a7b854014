// ComfyUI's four ways to declare a quantized layer: a header, marker tensors, the older flag
// tensor, and a plain cast.
#include <algorithm>

#include "core/fail.h"
#include "core/json.h"
#include "formats/dialects/dialects.h"
#include "formats/dialects/grouped_int8.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

constexpr const char* kLegacyFlag = "scaled_fp8";
constexpr const char* kWeightOnly = "full_precision_matrix_mult";
constexpr int64_t kMaxMarkerBytes = 1 << 16;
constexpr const char* kScaledFormats[] = {"float8_e4m3fn", "float8_e5m2", "nvfp4", "mxfp8",
                                          "int8_tensorwise"};
constexpr const char* kGroupedFormats[] = {"w3a8_int8", "asym_w4a8_int8", "w5a8_int8", "w6a8_int8"};

using Declarations = std::map<std::string, Json>;

void read_markers(TensorSet& set, Declarations& declared) {
  for (const std::string& layer : layers_with(set, kComfyMarker)) {
    const StoredTensor marker = set.require(layer + kComfyMarker);
    const std::string origin = fmt::format("{}: the marker of {:?}", marker.origin, layer);
    if (marker.type != DType::kU8 || marker.elements() > kMaxMarkerBytes) {
      fail("{} is not a short string of bytes. Download the file again.", origin);
    }
    std::string text(marker.elements(), '\0');
    marker.read(0, std::as_writable_bytes(std::span(text)));
    declared[layer] = parse_json_object(text, origin);
  }
}

// A header may leave out prefixes that the tensors have, or the other way round.
std::string_view without_prefixes(std::string_view name) {
  constexpr std::string_view kEncoder = ".transformer.";
  if (name.starts_with("text_encoders.") && name.contains(kEncoder))
    name.remove_prefix(name.find(kEncoder) + kEncoder.size());
  for (const std::string_view prefix : {"vae.", "model.", "diffusion_model."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

// A header also lists the layers of the file's other components, and outlives a merge that left
// dense weights, so it speaks only for codes that are there.
void read_declared_layers(const TensorSet& set, Declarations& declared) {
  const Json layers =
      parse_json_object(set.metadata.at(kComfyHeader), set.origin).value("layers", Json());
  if (!layers.is_object())
    fail("{}: its {} lists no layers. Download the file again.", set.origin, kComfyHeader);
  std::map<std::string_view, const Json*> by_bare_name;
  for (const auto& entry : layers.items())
    by_bare_name[without_prefixes(entry.key())] = &entry.value();
  for (const std::string& layer : layers_with(set, ".weight")) {
    const auto listed = by_bare_name.find(without_prefixes(layer));
    if (listed == by_bare_name.end() || is_float(set.tensors.at(layer + ".weight"))) continue;
    const Json& settings = layers.contains(layer) ? layers[layer] : *listed->second;
    declared[layer] = settings.is_object() ? settings : Json{{"format", settings}};
  }
}

// The scales' own name tells the older form, so a flag that was lost in bundling does no harm.
void read_legacy_scales(TensorSet& set, Declarations& declared) {
  bool weight_only = false;
  for (const std::string& prefix : layers_with(set, kLegacyFlag))
    weight_only |= set.require(prefix + kLegacyFlag).elements() == 2;
  for (const std::string& layer : layers_with(set, ".scale_weight")) {
    set.tensors[layer + ".weight_scale"] = set.require(layer + ".scale_weight");
    set.take(layer + ".scale_input");
    declared.try_emplace(layer, Json{{"format", "float8_e4m3fn"}, {kWeightOnly, weight_only}});
  }
}

// Some settings may be nested.
Json setting(const Json& settings, const char* key) {
  if (settings.contains(key)) return settings[key];
  return settings.contains("params") && settings["params"].contains(key) ? settings["params"][key]
                                                                         : Json();
}

// It is refused by its format's name if the model needs it, and not if it is a vision tower's.
void mark_unsupported(TensorSet& set, const std::string& name, const Json& format) {
  StoredTensor tensor = set.require(name);
  tensor.type.reset();
  tensor.type_name = fmt::format("{:.40}", format.dump(-1, ' ', true));
  set.tensors[name] = tensor;
}

// As ComfyUI reads it, where 1 does for true.
bool is_set(const Json& settings, const char* key) {
  const Json value = setting(settings, key);
  return !value.is_null() && value != false && value != 0;
}

// 0 if it is no integer.
int64_t size_under(const Json& settings, const char* key, int64_t usual) {
  const Json size = setting(settings, key);
  if (size.is_null()) return usual;
  return size.is_number_integer() ? size.get<int64_t>() : 0;
}

StoredTensor matrix_with_scales(TensorSet& set, const std::string& name, const Json& format) {
  const StoredTensor codes = set.require(name);
  const StoredTensor scales = set.require(name + "_scale");
  if ((format == "int8_tensorwise") != (codes.type == DType::kInt8)) {
    fail("{}: {:?} has type {}, and is marked {}. Download the file again.", codes.origin, name,
         codes.type_name, format.dump());
  }
  if (format == "mxfp8") return mxfp8_matrix(name, codes, scales, {.swizzled = true});
  if (format != "nvfp4") return scaled_matrix(name, codes, scales);
  return nvfp4_matrix(name, codes, scales, set.require(name + "_scale_2"),
                      {.swizzled = true, .even_high = true});
}

void read_layer(TensorSet& set, const std::string& layer, const Json& settings) {
  const std::string name = layer + ".weight";
  const Json format = setting(settings, "format");
  const auto is_format = [&](const char* known) { return format == known; };
  const bool grouped = std::ranges::any_of(kGroupedFormats, is_format);
  if (!grouped && std::ranges::none_of(kScaledFormats, is_format))
    return mark_unsupported(set, name, format);
  StoredTensor matrix = grouped
                            ? grouped_int8_matrix(set, name, size_under(settings, "group_size", 16))
                            : matrix_with_scales(set, name, format);
  if (grouped || is_set(settings, "convrot"))
    set_rotation(name, matrix, size_under(settings, "convrot_groupsize", 256));
  if (const auto factors = set.take(layer + ".pre_quant_scale"))
    set_smoothing(name, matrix, *factors);
  set.take(layer + ".input_scale");  // activations get a scale for each token instead
  matrix.encoding->weight_only = is_set(settings, kWeightOnly);
  set.tensors[name] = matrix;
}

// FP8 with no marker has a scale of 1, or else one under the usual name. A file that declares
// nothing must not mix the two, since that is what a lost scale looks like.
void read_undeclared_fp8(TensorSet& set, bool may_mix) {
  std::vector<std::string> names;
  bool scaled = false;
  for (const auto& [name, tensor] : set.tensors) {
    if (!is_bare_fp8(tensor) || tensor.shape.empty() || tensor.elements() == 0) continue;
    names.push_back(name);
    scaled |= set.tensors.contains(name + "_scale");
  }
  for (const std::string& name : names) {
    if (!set.tensors.contains(name) || name.ends_with("_scale")) continue;
    const bool matrix = set.tensors[name].shape.size() == 2 && name.ends_with(".weight");
    const auto scales =
        scaled && matrix && !may_mix ? set.require(name + "_scale") : set.take(name + "_scale");
    if (matrix) set.take(name.substr(0, name.rfind('.')) + ".input_scale");
    set.tensors[name] = scaled_matrix(name, set.tensors[name], scales);
    if (set.dialect.empty()) set.dialect = "comfy";
  }
}

}  // namespace

bool declares_comfy(const TensorSet& set) {
  return set.metadata.contains(kComfyHeader) || !layers_with(set, kComfyMarker).empty() ||
         !layers_with(set, kLegacyFlag).empty();
}

void read_comfy(TensorSet& set) {
  // In another dialect's file, an FP8 tensor that it has not claimed is damage.
  const auto tag = set.metadata.find("unsloth_format");
  const bool unsloth_encoder =
      tag != set.metadata.end() && tag->second.starts_with("unsloth_prequant_text_encoder");
  if (!set.dialect.empty() && !unsloth_encoder) return;
  Declarations declared;
  read_markers(set, declared);
  if (set.metadata.contains(kComfyHeader)) read_declared_layers(set, declared);
  read_legacy_scales(set, declared);
  for (const auto& [layer, settings] : declared) read_layer(set, layer, settings);
  if (!declared.empty()) set.dialect = "comfy";
  read_undeclared_fp8(set, /*may_mix=*/!declared.empty());
  if (!unsloth_encoder) return;
  set.dialect = "unsloth";
  mark_weight_only(set);
}

}  // namespace linocut
