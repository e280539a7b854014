#include "formats/adapter_file.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <regex>
#include <string_view>
#include <utility>

#include "core/fail.h"
#include "core/json.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

using enum Role;

struct Suffix {
  std::string_view text;
  Role role;
  bool is_bias = false;
};

// Where a file holds a tensor under several, the first counts, as in ComfyUI.
constexpr Suffix kSuffixes[] = {{".lora_up.weight", kUp},
                                {".lora_down.weight", kDown},
                                {"_lora.up.weight", kUp},
                                {"_lora.down.weight", kDown},
                                {".lora.up.weight", kUp},
                                {".lora.down.weight", kDown},
                                {".lora_B.weight", kUp},
                                {".lora_A.weight", kDown},
                                {".lora_B", kUp},
                                {".lora_A", kDown},
                                {".lora_linear_layer.up.weight", kUp},
                                {".lora_linear_layer.down.weight", kDown},
                                {".lora_embedding_A", kEmbeddingA},
                                {".lora_embedding_B", kEmbeddingB},
                                {".lokr_w1", kOuter},
                                {".lokr_w1_a", kOuterLeft},
                                {".lokr_w1_b", kOuterRight},
                                {".lokr_w2", kInner},
                                {".lokr_w2_a", kInnerLeft},
                                {".lokr_w2_b", kInnerRight},
                                {".hada_w1_a", kFirstLeft},
                                {".hada_w1_b", kFirstRight},
                                {".hada_w2_a", kSecondLeft},
                                {".hada_w2_b", kSecondRight},
                                {".dora_scale", kMagnitude},
                                {".magnitude", kMagnitude},
                                {".lora_magnitude_vector", kMagnitude},
                                {".lora_magnitude_vector.weight", kMagnitude},
                                {".alpha", kAlpha},
                                {".diff", kDifference},
                                {".w_norm", kDifference},
                                {".set_weight", kReplacement},
                                {".base_layer.weight", kReplacement},
                                {".diff_b", kDifference, true},
                                {".b_norm", kDifference, true},
                                {".lora_B.bias", kScaledDifference, true},
                                {".lora_up.bias", kScaledDifference, true},
                                {".base_layer.bias", kReplacement, true},
                                {".bias", kReplacement, true}};

// PEFT's own state dict puts the adapter's name after that of each factor.
std::string without_adapter_name(std::string name) {
  constexpr std::string_view kName = ".default";
  if (const size_t at = name.rfind(kName); at != std::string::npos) name.erase(at, kName.size());
  return name;
}

// PEFT's settings: in the header, under each component's name, or else in a file beside it.
class PeftSettings {
 public:
  explicit PeftSettings(const TensorSet& set) : origin_(set.origin) {
    if (const auto header = set.metadata.find("lora_adapter_metadata");
        header != set.metadata.end()) {
      values_ = parse_json_object(header->second, set.origin);
    } else if (const fs::path beside = peft_config_of(set.origin); fs::exists(beside)) {
      values_ = read_json_object(beside);
    }
  }

  // A LoKr of whole matrices has a rank only here.
  float scale(const std::string& key, int rank) const {
    const Json& usual = setting(key, "lora_alpha");
    const Json& alpha =
        by_pattern(key, "alpha_pattern", usual.is_null() ? setting(key, "alpha") : usual);
    const Json divisor = rank > 0 ? Json(rank) : by_pattern(key, "rank_pattern", setting(key, "r"));
    if (!alpha.is_number() || !divisor.is_number()) return 1;
    const double by = divisor.get<double>();
    return alpha.get<double>() / (setting(key, "use_rslora") == true ? std::sqrt(by) : by);
  }

 private:
  const Json& setting(const std::string& key, const std::string& name) const {
    static const Json absent;
    const std::string of_component = key.substr(0, key.find('.') + 1) + name;
    if (values_.contains(of_component)) return values_[of_component];
    return values_.contains(name) ? values_[name] : absent;
  }

  Json by_pattern(const std::string& key, const char* name, const Json& usual) const {
    const Json& patterns = setting(key, name);
    if (!patterns.is_object()) return usual;
    const std::string layer = key.starts_with("base_model.model.")
                                  ? key.substr(std::string_view("base_model.model.").size())
                                  : key.substr(key.find('.') + 1);
    // The file's order is lost, so the most specific pattern counts.
    const Json* found = &usual;
    size_t longest = 0;
    for (auto entry = patterns.begin(); entry != patterns.end(); ++entry) {
      const std::string& pattern = entry.key();
      if (pattern.size() <= longest || !(matches(pattern, key) || matches(pattern, layer)))
        continue;
      found = &entry.value();
      longest = pattern.size();
    }
    return *found;
  }

  // A pattern is a regular expression for the end of a name. Most are plain names.
  bool matches(const std::string& pattern, const std::string& layer) const try {
    if (pattern.find_first_of("\\^$*+?[(|") == std::string::npos)
      return ("." + layer).ends_with("." + pattern);
    return std::regex_match(layer, std::regex("(.*\\.)?(" + pattern + ")"));
  } catch (const std::regex_error&) {
    fail("{}: {:?} in its settings is no pattern that linocut reads. Give the layers' names.",
         origin_, pattern);
  }

  std::string origin_;
  Json values_ = Json::object();
};

// Finds a change's shape and rank, and holds its tensors to one another.
class Measure {
 public:
  explicit Measure(Change& change) : change_(change) {
    for (auto& [role, tensor] : change.tensors) {
      require(is_float(tensor) && tensor.elements() > 0);
      tensor.shape = as_matrix(tensor.shape);
    }
    add(product(kUp, kDown));
    if (const auto transposed = product(kEmbeddingB, kEmbeddingA))
      add(Shape{(*transposed)[1], (*transposed)[0]});
    add_kronecker();
    const auto first = product(kFirstLeft, kFirstRight);
    require(first == product(kSecondLeft, kSecondRight));
    add(first);
    for (const Role role : {kDifference, kReplacement, kScaledDifference}) add(whole(role));
    require(!change.shape.empty());
    require(!change.has(kAlpha) || change[kAlpha].elements() == 1);
    if (!change.has(kMagnitude)) return;
    const StoredTensor& magnitude = change[kMagnitude];
    require(magnitude.shape == Shape{change.shape[0], 1} ||
            magnitude.elements() == change.shape[1]);
  }

 private:
  void require(bool holds) const {
    if (holds) return;
    fail(
        "{}: {:?} needs all its matrices, in floats and in shapes that agree, with a rank of up "
        "to {}. Download the adapter again.",
        change_.origin, change_.key, kMaxLoraRank);
  }

  std::optional<Shape> whole(Role role) const {
    return change_.has(role) ? std::optional(change_[role].shape) : std::nullopt;
  }

  std::optional<Shape> product(Role left, Role right) {
    require(change_.has(left) == change_.has(right));
    if (!change_.has(left)) return {};
    const int64_t rank = change_[right].shape[0];
    require(change_[left].shape[1] == rank && rank <= kMaxLoraRank);
    change_.rank = rank;
    return Shape{change_[left].shape[0], change_[right].shape[1]};
  }

  void add_kronecker() {
    const auto outer = change_.has(kOuter) ? whole(kOuter) : product(kOuterLeft, kOuterRight);
    const auto inner = change_.has(kInner) ? whole(kInner) : product(kInnerLeft, kInnerRight);
    require(outer.has_value() == inner.has_value());
    if (outer && inner) add(Shape{(*outer)[0] * (*inner)[0], (*outer)[1] * (*inner)[1]});
  }

  void add(const std::optional<Shape>& term) {
    if (!term) return;
    require(change_.shape.empty() || change_.shape == *term);
    change_.shape = *term;
  }

  Change& change_;
};

// By flattened key, and then whether it is the bias.
using Changes = std::map<std::pair<std::string, bool>, Change>;

Changes sort_by_layer(const TensorSet& set) {
  std::multimap<const Suffix*, std::pair<std::string, const StoredTensor*>> by_suffix;
  for (const auto& [stored_name, tensor] : set.tensors) {
    const std::string name = without_adapter_name(stored_name);
    const Suffix* suffix = std::ranges::find_if(
        kSuffixes, [&](const Suffix& known) { return name.ends_with(known.text); });
    if (suffix == std::end(kSuffixes)) {
      fail("{}: tensor {:?} is no part of a LoRA, DoRA, LoKr, LoHa or difference. Use one of them.",
           set.origin, stored_name);
    }
    by_suffix.emplace(suffix,
                      std::pair(name.substr(0, name.size() - suffix->text.size()), &tensor));
  }
  Changes changes;
  for (const auto& [suffix, entry] : by_suffix) {
    const auto& [key, tensor] = entry;
    const auto place = changes.try_emplace({flattened(key), suffix->is_bias},
                                           Change{set.origin, key, suffix->is_bias});
    // Some trainers save alpha as an integer.
    const bool is_number = suffix->role == kAlpha || tensor->type_name == "F64";
    place.first->second.tensors.try_emplace(suffix->role,
                                            is_number ? narrowed(*tensor) : decoded(*tensor));
  }
  return changes;
}

}  // namespace

std::string Change::kind() const {
  if (has(kOuter) || has(kOuterLeft)) return "LoKr";
  if (has(kFirstLeft)) return "LoHa";
  return rank > 0 || has(kScaledDifference) ? "LoRA" : "difference";
}

Shape as_matrix(const Shape& shape) {
  return shape.empty() ? Shape{1, 1} : Shape{shape[0], element_count(shape) / shape[0]};
}

std::string flattened(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

fs::path peft_config_of(const fs::path& adapter) {
  return adapter.stem() == "adapter_model" ? adapter.parent_path() / "adapter_config.json" : "";
}

std::vector<Change> read_changes(const TensorSet& set) {
  const PeftSettings settings(set);
  std::vector<Change> changes;
  for (auto& [name, change] : sort_by_layer(set)) {
    Measure{change};
    if (const auto alpha = change.tensors.extract(kAlpha)) {
      // Beside whole matrices it is a placeholder.
      if (change.rank > 0) change.scale = alpha.mapped().read_all()[0] / change.rank;
    } else if (!change.is_bias) {
      change.scale = settings.scale(change.key, change.rank);
    } else if (!changes.empty() && flattened(changes.back().key) == name.first) {
      change.scale = changes.back().scale;
    }
    if (!std::isfinite(change.scale))
      fail("{}: {:?} has no finite alpha over rank. Download the adapter again.", set.origin,
           change.key);
    changes.push_back(std::move(change));
  }
  if (changes.empty()) fail("{}: holds no tensors. Name an adapter.", set.origin);
  return changes;
}

}  // namespace linocut
