#include "runtime/adapters.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.h"
#include "formats/weight_files.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

// As PEFT and diffusers name it in their folders.
Location file_at(const Location& given) {
  if (given.is_file()) return given;
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin",
                           "pytorch_lora_weights.safetensors", "pytorch_lora_weights.bin"}) {
    if ((given / name).is_file()) return given / name;
  }
  fail("{}: is a folder that holds no adapter_model.safetensors. Name the adapter's file in it.",
       given.path().string());
}

fs::path fetch_with_config(const Location& file) {
  if (const fs::path config = peft_config_of(file.path()); !config.empty()) {
    const Location beside = file.parent() / config.filename().string();
    if (beside.is_file()) beside.fetch();
  }
  return file.fetch();
}

std::string stamp_with_config(const fs::path& path) {
  return stamp_of(path) + stamp_of(peft_config_of(path));
}

void require_finite(std::span<const Update> updates, Observer& observer) {
  std::vector<Binding> tensors;
  for (const Update& update : updates) {
    for (const auto& [role, tensor] : update.change.tensors) {
      const bool is_column = tensor.shape[1] == 1;
      tensors.push_back(
          {update.change.key, is_column ? WeightKind::kVector : WeightKind::kMatrix, tensor});
    }
  }
  require_finite(tensors, observer);
}

}  // namespace

Location locate_adapter(const OpenModel& model, const std::string& name, Observer& observer) {
  std::error_code ignored;
  const std::string here = name + ".safetensors";
  if (!fs::exists(name, ignored) && fs::exists(here, ignored))
    return Location::resolve(here, observer);
  return model.is_synthetic() ? Location::resolve(name, observer)
                              : model.files().find_lora(name, observer);
}

Adapters::Adapters(const OpenModel& model, std::vector<Lora> loras, Observer& observer)
    : loras_(std::move(loras)) {
  for (const auto& [name, strength] : loras_) {
    if (!std::isfinite(strength))
      fail("{}: a weight of {} is not possible. Give a number.", name, strength);
    const fs::path path = fetch_with_config(file_at(locate_adapter(model, name, observer)));
    sources_.push_back({path, stamp_with_config(path)});
    const TensorSet set = read_weights(path);
    std::vector<Update> updates =
        match_adapter(set, model.weights_of(kTransformer), model.weights_of(kTextEncoder));
    require_finite(updates, observer);
    if (strength == 0) continue;
    if (std::ranges::any_of(set.tensors,
                            [](const auto& entry) { return entry.first.contains("visual"); }))
      for_the_tower_ = path;
    if (!std::ranges::all_of(updates, &Update::is_low_rank))
      merge_stamp_ += fmt::format("{} {}\n", sources_.back().stamp, strength);
    for (Update& update : updates) {
      update.strength = strength;
      reach_the_encoder_ |= update.in_encoder;
      (update.is_low_rank() ? low_rank_ : merged_).push_back(std::move(update));
    }
  }
}

bool Adapters::Source::has_changed() const { return stamp != stamp_with_config(path); }

bool Adapters::are(const std::vector<Lora>& loras) const {
  return loras == loras_ && std::ranges::none_of(sources_, &Source::has_changed);
}

void Adapters::require_none_for_the_tower() const {
  if (!for_the_tower_.empty())
    fail(
        "{}: changes the vision tower, which takes no adapters. Merge it into the text encoder, or "
        "edit without it.",
        for_the_tower_.string());
}

void Adapters::require_unchanged() const {
  const auto changed = std::ranges::find_if(sources_, &Source::has_changed);
  if (changed == sources_.end()) return;
  fail("{}: changed while it was being read. Try again once it is written.",
       changed->path.string());
}

}  // namespace linocut
