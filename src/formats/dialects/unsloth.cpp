#include "formats/dialects/unsloth.h"

#include <set>

#include "core/fail.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

constexpr const char* kFormatKey = "unsloth_format";
constexpr std::string_view kRootPrefix = "unsloth_root::";

void require(const TensorSet& set, bool holds, std::string_view cause) {
  if (holds) return;
  fail("{}: its Unsloth metadata is wrong: {}. Download or build the file again.", set.origin,
       cause);
}

bool is_text_encoder(std::string_view format) {
  return format == "unsloth_prequant_text_encoder_state_dict_v1" ||
         format == "unsloth_prequant_text_encoder_int8_convrot_v1";
}

int version_of(const TensorSet& set, const std::string& format) {
  for (int version = 1; version <= 3; ++version) {
    if (format == fmt::format("unsloth_prequant_transformer_state_dict_v{}", version))
      return version;
  }
  fail("{}: has the format {:?}, which linocut does not read. Upgrade it, or use another file.",
       set.origin, format.substr(0, 200));
}

// The weights of the layers that are listed under `key`.
std::set<std::string> listed_weights(const TensorSet& set, const Json& owner, const char* key) {
  require(set, owner.contains(key) && owner[key].is_array(), fmt::format("it has no {}", key));
  std::set<std::string> names;
  for (const Json& layer : owner[key]) {
    const std::string name = layer.is_string() ? layer.get<std::string>() + ".weight" : "";
    const auto found = set.tensors.find(name);
    require(set, found != set.tensors.end() && found->second.encoding,
            fmt::format("{} lists {:?}, which is not a quantized weight here", key, name));
    names.insert(name);
  }
  return names;
}

void rotate_listed(TensorSet& set, const Json& description) {
  const Json& kind = description["activation_rotation"];
  const Json group = description.value("activation_rotation_group", Json());
  require(set, kind == "convrot_hadamard_v1", "activation_rotation is not convrot_hadamard_v1");
  require(set, group.is_number_integer(), "it has no activation_rotation_group");
  const auto names = listed_weights(set, description, "activation_rotation_fqns");
  require(set, !names.empty(), "activation_rotation_fqns is empty");
  for (const std::string& name : names) {
    StoredTensor& matrix = set.tensors.at(name);
    // torchao would smooth after the rotation, and an Encoding does so before it.
    require(set, matrix.encoding.value().smoothing.empty(),
            fmt::format("{:?} is both rotated and smoothed", name));
    set_rotation(name, matrix, group);
  }
}

void check_policy(const TensorSet& set, const Json& policy) {
  const auto listed = listed_weights(set, policy, "nvfp4_fqns");
  for (const auto& [name, tensor] : set.tensors) {
    require(set, listed.contains(name) == (tensor.type == DType::kFp4),
            fmt::format("nvfp4_fqns and the type of {:?} disagree", name));
  }
}

// torchao cannot flatten a name that has no dot, so Unsloth stores those itself.
void restore_root_names(TensorSet& set) {
  std::map<std::string, StoredTensor> restored;
  for (auto& [name, tensor] : set.tensors) {
    const std::string own = name.substr(name.starts_with(kRootPrefix) ? kRootPrefix.size() : 0);
    require(set, restored.emplace(own, std::move(tensor)).second,
            fmt::format("{:?} is stored twice", own));
  }
  set.tensors = std::move(restored);
}

}  // namespace

void apply_unsloth(TensorSet& set, const std::string& format, const Json& description) {
  set.metadata[kFormatKey] = format;
  if (is_text_encoder(format)) return;
  const int version = version_of(set, format);
  require(set, description.is_object(), "it is missing");
  const bool rotated = !description.value("activation_rotation", Json()).is_null();
  const bool mixed = !description.value("nvfp4_policy", Json()).is_null();
  // A rotation that went unnoticed would give wrong images and no error.
  require(set, version == 3 || rotated == (version == 2),
          fmt::format("activation_rotation and the tag {} disagree", format));
  require(set, mixed == (version == 3),
          fmt::format("nvfp4_policy and the tag {} disagree", format));
  if (rotated) rotate_listed(set, description);
  if (mixed) check_policy(set, description["nvfp4_policy"]);
  const Json base = description.value("base_model_id", Json());
  if (base.is_string()) set.base_model = base;
  set.dialect = "unsloth";
}

void read_unsloth_header(TensorSet& set) {
  if (set.dialect == "unsloth") return;
  const auto text = set.metadata.find("unsloth_metadata");
  const bool described = text != set.metadata.end();
  if (!set.metadata.contains(kFormatKey)) return require(set, !described, "it has no format tag");
  restore_root_names(set);
  apply_unsloth(set, std::string(set.metadata[kFormatKey]),
                described ? parse_json_object(text->second, set.origin) : Json());
}

}  // namespace linocut
