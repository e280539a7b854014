#include "weights/lora.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/fail.h"
#include "weights/names.h"

namespace linocut {
namespace {

using Names = std::vector<std::string>;

struct Target {
  const Weight* weight = nullptr;  // null for a layer that is never run
  PartGroup group;
  size_t naming = 0;
};

Names joined(const Names& firsts, const Names& seconds) {
  Names all;
  for (const std::string& first : firsts) {
    for (const std::string& second : seconds) all.push_back(flattened(first + second));
  }
  return all;
}

class Targets {
 public:
  explicit Targets(const WeightList& list) {
    for (size_t naming = 0; naming < list.aliases_of("").size(); ++naming) {
      for (const Weight& weight : list.weights()) {
        for (const PartGroup& group : group_parts(list, weight, naming))
          by_name_.try_emplace(flattened(group.name), Target{&weight, group, naming});
      }
      for (const std::string& unused : list.ignored())
        unused_.push_back(flattened(list.aliases_of(unused)[naming]));
    }
  }

  std::optional<Target> find(const std::string& key, bool is_bias, const Names& prefixes) const {
    for (const std::string& prefix : prefixes) {
      if (!key.starts_with(prefix)) continue;
      if (auto target = find(key.substr(prefix.size()), is_bias)) return target;
    }
    return {};
  }

 private:
  std::optional<Target> find(const std::string& layer, bool is_bias) const {
    const std::string name = layer + (is_bias ? "_bias" : "_weight");
    if (by_name_.contains(name)) return by_name_.at(name);
    // A linear layer may gain a bias, and a tensor such as a padding token is named by itself.
    const auto other = by_name_.find(is_bias ? layer + "_weight" : layer);
    if (other != by_name_.end() && (!is_bias || other->second.weight->owner != nullptr))
      return other->second;
    const auto covers = [&](const std::string& unused) { return name.starts_with(unused); };
    return std::ranges::any_of(unused_, covers) ? std::optional(Target{}) : std::nullopt;
  }

  std::map<std::string, Target> by_name_;
  Names unused_;
};

// ComfyUI puts the encoder's own name in its keys: text_encoders.qwen3_4b.transformer.
std::string comparable(const std::string& key) {
  const std::string inner = ".transformer.";
  const size_t at = key.starts_with("text_encoders.") ? key.find(inner) : std::string::npos;
  return flattened(at == std::string::npos ? key : "text_encoder." + key.substr(at + inner.size()));
}

void check_shape(const Change& change, const Target& target) {
  const Shape whole = as_matrix(target.group.shape());
  const Shape wanted = change.is_bias ? Shape{whole[0], 1} : whole;
  if (change.shape == wanted) return;
  fail(
      "{}: {:?} changes a shape of {}, and its layer has {}. Use an adapter that was made for this "
      "model.",
      change.origin, change.key, change.shape, wanted);
}

struct Match {
  Update update;
  size_t naming;
};

std::vector<Update> without_repeats(std::vector<Match> matches) {
  std::ranges::stable_sort(matches, {}, [](const Match& match) {
    return std::pair(match.update.parts.size(), match.naming);
  });
  std::set<std::tuple<const Weight::Part*, bool, std::string>> changed;
  std::vector<Update> updates;
  for (Match& match : matches) {
    Update& update = match.update;
    const auto claim = [&](const Weight::Part& part) {
      return std::tuple(&part, update.change.is_bias, update.change.kind());
    };
    if (std::ranges::any_of(update.parts,
                            [&](const auto& part) { return changed.contains(claim(part)); }))
      continue;
    for (const Weight::Part& part : update.parts) changed.insert(claim(part));
    updates.push_back(std::move(update));
  }
  return updates;
}

}  // namespace

std::vector<Update> match_adapter(const TensorSet& set, const WeightList& transformer,
                                  const WeightList& text_encoder) {
  const Names unnamed{"", "base_model.model.", "lycoris_"};
  const Names within_encoder{"", "model.", "language_model.", "model.language_model."};
  const Names of_transformer =
      joined(unnamed, {"", "transformer.", "diffusion_model.", "model.diffusion_model.", "unet.",
                       "lora_unet_", "lora_unet__", "lora_transformer_"});
  const Names of_encoder =
      joined(joined(unnamed, {"text_encoder.", "text_encoders.", "lora_te_", "lora_te1_"}),
             within_encoder);
  const Names of_encoder_alone = joined(unnamed, within_encoder);
  const Targets in_transformer(transformer);
  const Targets in_encoder(text_encoder);

  std::vector<Change> changes = read_changes(set);
  const auto find = [](const Targets& targets, const Change& change, const Names& prefixes) {
    return targets.find(comparable(change.key), change.is_bias, prefixes);
  };
  // Keys that name no component are all for the same one.
  const bool encoder_alone = std::ranges::any_of(changes, [&](const Change& change) {
    return find(in_encoder, change, of_encoder_alone).value_or(Target{}).weight != nullptr;
  });
  std::vector<Match> matches;
  for (Change& change : changes) {
    std::optional<Target> target = find(in_transformer, change, of_transformer);
    const bool is_encoders = !target;
    if (!target) target = find(in_encoder, change, of_encoder);
    if (!target && encoder_alone) target = find(in_encoder, change, of_encoder_alone);
    if (!target) {
      fail("{}: {:?} matches no layer of this model. Use an adapter that was made for it.",
           set.origin, change.key);
    }
    if (target->weight == nullptr) continue;
    check_shape(change, *target);
    matches.push_back(
        {{std::move(change), target->weight, target->group.parts, is_encoders}, target->naming});
  }
  return without_repeats(std::move(matches));
}

std::optional<AdapterSummary> describe_adapter(const TensorSet& set) try {
  AdapterSummary summary;
  std::set<std::string> kinds;
  std::set<std::string> layers;
  for (const Change& change : read_changes(set)) {
    const bool decomposed = change.has(Role::kMagnitude);
    if (decomposed) kinds.insert("DoRA");
    if (!decomposed || change.kind() != "LoRA") kinds.insert(change.kind());
    layers.insert(flattened(change.key));
    summary.rank = std::max(summary.rank, change.rank);
  }
  summary.kind = fmt::format("{}", fmt::join(kinds, "+"));
  summary.layers = layers.size();
  return summary;
} catch (const Error&) {
  return {};
}

bool adapter_fits(const TensorSet& set, const WeightList& transformer,
                  const WeightList& text_encoder) try {
  return !match_adapter(set, transformer, text_encoder).empty();
} catch (const Error&) {
  return false;
}

}  // namespace linocut
