#include "checkpoint/lora.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/encoded.h"
#include "checkpoint/names.h"
#include "checkpoint/weight_files.h"
#include "core/fail.h"
#include "core/json.h"

namespace linocut {
namespace {

struct Pair {
  std::optional<StoredTensor> down, up, alpha;
};

constexpr std::pair<std::string_view, std::optional<StoredTensor> Pair::*> kSuffixes[] = {
    {".lora_A.weight", &Pair::down},
    {".lora_B.weight", &Pair::up},
    {".lora_A.default.weight", &Pair::down},
    {".lora_B.default.weight", &Pair::up},
    {".lora_down.weight", &Pair::down},
    {".lora_up.weight", &Pair::up},
    {".lora.down.weight", &Pair::down},
    {".lora.up.weight", &Pair::up},
    {".alpha", &Pair::alpha}};

// kohya writes dots as underscores, so names are compared that way.
std::string flattened(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

class Targets {
 public:
  Targets(const WeightList& list, std::vector<std::string> prefixes)
      : list_(list), prefixes_(std::move(prefixes)) {
    for (const Weight& weight : list.weights()) {
      for (size_t naming = 0; weight.owner != nullptr && naming < list.aliases_of("").size();
           ++naming) {
        for (const PartGroup& group : group_parts(list, weight, naming)) {
          by_name_.try_emplace(flattened(group.name), &weight, group);
        }
      }
    }
  }

  // Adds a term for each part that the key names. A layer that is never run needs none.
  bool match(const std::string& key, const Pair& pair, float factor,
             std::vector<LoraTerm>& terms) const {
    for (const std::string& prefix : prefixes_) {
      if (!flattened(key).starts_with(flattened(prefix))) continue;
      const std::string name = key.substr(prefix.size()) + ".weight";
      if (const auto found = by_name_.find(flattened(name)); found != by_name_.end()) {
        add_terms(key, pair, factor, *found->second.first, found->second.second, terms);
        return true;
      }
      if (std::ranges::any_of(list_.ignored(), [&](const std::string& unused) {
            return flattened(name).starts_with(flattened(unused));
          }))
        return true;
    }
    return false;
  }

 private:
  static void add_terms(const std::string& key, const Pair& pair, float factor,
                        const Weight& weight, const PartGroup& group,
                        std::vector<LoraTerm>& terms) {
    const StoredTensor& down = pair.down.value();
    const StoredTensor& up = pair.up.value();
    const Shape shape = group.shape();
    if (down.shape[1] != shape[1] || up.shape != Shape{shape[0], down.shape[0]}) {
      fail(
          "{}: {:?} has shapes {} and {}, and its layer has {}. Use a LoRA that was made for this "
          "model.",
          down.origin, key, up.shape, down.shape, shape);
    }
    int64_t first = 0;
    for (const Weight::Part& part : group.parts) {
      terms.push_back({&weight, static_cast<size_t>(&part - weight.parts.data()), down,
                       slice_rows(up, first, part.shape[0]), factor});
      first += part.shape[0];
    }
  }

  const WeightList& list_;
  std::vector<std::string> prefixes_;
  std::map<std::string, std::pair<const Weight*, PartGroup>> by_name_;
};

std::map<std::string, Pair> read_pairs(const TensorSet& set) {
  std::map<std::string, Pair> pairs;
  for (const auto& [name, tensor] : set.tensors) {
    const auto* known = std::ranges::find_if(
        kSuffixes, [&key = name](const auto& suffix) { return key.ends_with(suffix.first); });
    if (known == std::end(kSuffixes)) {
      fail(
          "{}: tensor {:?} is no part of a plain LoRA. DoRA, LoKr, LoHa and whole differences are "
          "not supported: use a LoRA.",
          set.origin, name);
    }
    std::optional<StoredTensor>& slot =
        pairs[name.substr(0, name.size() - known->first.size())].*known->second;
    if (slot) fail("{}: holds {:?} under two namings. Keep one.", set.origin, name);
    // Some trainers save alpha as an integer.
    slot = known->second == &Pair::alpha ? narrowed(tensor) : decoded(tensor);
  }
  for (const auto& [key, pair] : pairs) {
    const auto is_matrix = [](const auto& half) {
      return half && is_float(*half) && half->shape.size() == 2 && half->elements() > 0;
    };
    if (!is_matrix(pair.down) || !is_matrix(pair.up) || pair.down->shape[0] > kMaxLoraRank ||
        (pair.alpha && (!is_float(*pair.alpha) || pair.alpha->elements() != 1))) {
      fail(
          "{}: {:?} needs both its matrices, in floats, with a rank of up to {}. Download the LoRA "
          "again.",
          set.origin, key, kMaxLoraRank);
    }
  }
  if (pairs.empty()) fail("{}: holds no tensors. Name a LoRA.", set.origin);
  return pairs;
}

// PEFT's settings: in the header, under each component's name, or else in a file beside it.
class PeftSettings {
 public:
  PeftSettings(const TensorSet& set, const fs::path& path) {
    const fs::path beside = path.parent_path() / "adapter_config.json";
    if (const auto header = set.metadata.find("lora_adapter_metadata");
        header != set.metadata.end()) {
      values_ = parse_json_object(header->second, set.origin);
    } else if (path.stem() == "adapter_model" && fs::exists(beside)) {
      values_ = read_json_object(beside);
    }
  }

  float factor(const std::string& key, double rank) const {
    const std::string component = key.substr(0, key.find('.') + 1);
    const auto setting = [&](const std::string& name) {
      return values_.value(component + name, values_.value(name, Json()));
    };
    Json alpha = setting("lora_alpha");
    const Json patterns = setting("alpha_pattern");
    for (const auto& [layer, value] : patterns.items()) {
      if (("." + key).ends_with("." + layer)) alpha = value;
    }
    if (!alpha.is_number()) return 1;
    return alpha.get<double>() / (setting("use_rslora") == true ? std::sqrt(rank) : rank);
  }

 private:
  Json values_ = Json::object();
};

std::vector<std::string> joined(const std::vector<std::string>& firsts,
                                const std::vector<std::string>& seconds) {
  std::vector<std::string> all;
  for (const std::string& first : firsts) {
    for (const std::string& second : seconds) all.push_back(first + second);
  }
  return all;
}

}  // namespace

std::vector<LoraTerm> read_lora(const fs::path& path, const WeightList& transformer,
                                const WeightList& text_encoder) {
  const TensorSet set = read_weights(path);
  const PeftSettings settings(set, path);
  const Targets targets[] = {
      {transformer, joined({"", "base_model.model."},
                           {"", "transformer.", "diffusion_model.", "model.diffusion_model.",
                            "lora_unet_", "lora_unet__", "lora_transformer_", "lycoris_"})},
      {text_encoder, joined({"text_encoder.", "lora_te_", "lora_te1_"},
                            {"", "model.", "language_model.", "model.language_model."})}};
  std::vector<LoraTerm> terms;
  for (const auto& [key, pair] : read_pairs(set)) {
    const int64_t rank = pair.down.value().shape[0];
    const float factor = pair.alpha ? pair.alpha->read_all()[0] / rank : settings.factor(key, rank);
    if (targets[0].match(key, pair, factor, terms) || targets[1].match(key, pair, factor, terms))
      continue;
    fail("{}: {:?} matches no layer of this model. Use a LoRA that was made for it.", set.origin,
         key);
  }
  return terms;
}

std::optional<AdapterSummary> describe_adapter(const TensorSet& set) {
  AdapterSummary summary{"LoRA"};
  for (const auto& [name, tensor] : set.tensors) {
    for (const auto& [suffix, half] : kSuffixes) {
      if (half != &Pair::down || !name.ends_with(suffix) || tensor.shape.empty()) continue;
      summary.rank = std::max<int>(summary.rank, tensor.shape[0]);
      ++summary.layers;
    }
  }
  return summary.layers > 0 ? std::optional(summary) : std::nullopt;
}

bool adapter_fits(const TensorSet& set, const WeightList& transformer,
                  const WeightList& text_encoder) {
  try {
    read_lora(set.origin, transformer, text_encoder);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace linocut
