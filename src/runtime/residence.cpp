#include "runtime/residence.h"

#include <algorithm>

#include "core/host_memory.h"
#include "weights/loader.h"
#include "weights/streaming.h"

namespace linocut {

Residence::Residence(Placement placement, Backend& backend)
    : placement_(std::move(placement)), backend_(backend) {
  if (placement_.streamed.empty()) return;
  slots_ = backend_.allocate(slots_for(placement_.home) * placement_.slot_bytes);
}

// Work that was cancelled may have left copies under way.
Residence::~Residence() {
  try {
    backend_.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that failed has stopped.
  }
}

void Residence::load(std::vector<Binding> bindings, std::string_view stage, Observer& observer) {
  const auto tail = std::ranges::stable_partition(bindings, [&](const Binding& binding) {
    return !placement_.streamed.contains(binding.weight);
  });
  const std::span streamed(tail.begin(), tail.end());
  blocks_.push_back(load_weights({bindings.begin(), tail.begin()}, backend_, stage, observer));
  if (streamed.empty()) return;
  find_fp4_scales(streamed, stage, observer);
  if (placement_.home == Home::kPinned) return pin(streamed, stage, observer);
  for (const Binding& binding : streamed) in_files_[binding.weight].push_back(binding);
}

void Residence::pin(std::span<const Binding> bindings, std::string_view stage, Observer& observer) {
  try {
    blocks_.push_back(backend_.allocate_pinned(resident_bytes(bindings)));
  } catch (const Unrecoverable&) {
    throw;
  } catch (const Error&) {
    // WSL2 pins about 1 GB in all. Copies from other memory are slower, and give the same.
    blocks_.push_back(map_memory(resident_bytes(bindings)));
  }
  place_weights(bindings, blocks_.back().get());
  fill_weights(
      bindings, [](const Tensor& to, const HostAccess& fill) { fill(to); }, stage, observer);
}

Tensor Residence::fetch(const Tensor& weight) {
  if (!placement_.streamed.contains(&weight)) return weight;
  Tensor slot = weight.placed_at(slots_.get() + next_slot_ * placement_.slot_bytes);
  if (placement_.home == Home::kPinned) {
    backend_.copy_ahead(slot.data, weight.data, weight.storage_bytes());
    next_slot_ = (next_slot_ + 1) % Backend::kSlots;
    return slot;
  }
  std::vector<Binding> bindings = in_files_.at(&weight);
  for (Binding& binding : bindings) binding.weight = &slot;
  Observer silent;
  upload_weights(bindings, backend_, "", silent);
  return slot;
}

}  // namespace linocut
