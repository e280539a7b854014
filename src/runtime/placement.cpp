#include "runtime/placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "linocut/error.h"
#include "weights/loader.h"

namespace linocut {
namespace {

// For what no arena holds: kernels' code, per-thread panels and the image on the host.
constexpr int64_t kSpareBytes = 128 << 20;

// Of a card's free memory, for a desktop or a browser that comes to need more.
constexpr int64_t kDisplayBytes = 640 << 20;

int64_t display_bytes(const Backend& backend) { return backend.info().is_host ? 0 : kDisplayBytes; }

int64_t overhead_of(const Backend& backend) { return backend.info().runtime_bytes + kSpareBytes; }

// The matrices of a component's large layers, in their order.
std::vector<const Tensor*> matrices_of(const BoundComponent& component) {
  std::vector<const Tensor*> matrices;
  for (const BoundLayer& bound : component.layers) {
    if (bound.layer->segments.empty()) matrices.push_back(&bound.layer->weight);
    for (const Layer& segment : bound.layer->segments) matrices.push_back(&segment.weight);
  }
  return matrices;
}

// They are spread evenly, so that each copy has as much work to hide behind as can be. The first
// ones are the last to go, because no work comes before them.
void stream_from(const BoundComponent& component, int64_t room, Placement& placement) {
  const std::vector<const Tensor*> matrices = matrices_of(component);
  int64_t total = 0;
  int64_t slot = placement.slot_bytes;
  for (const Tensor* matrix : matrices) {
    total += matrix->storage_bytes();
    slot = std::max(slot, matrix->storage_bytes());
  }
  const int64_t more_for_slots = slots_for(placement.home) * (slot - placement.slot_bytes);
  if (total <= more_for_slots) return;
  placement.slot_bytes = slot;
  placement.device_bytes += more_for_slots;

  const double share = static_cast<double>(placement.device_bytes - room) / total;
  int64_t& streamed = placement.streamed_bytes[component.name];
  int64_t seen = 0;
  for (const Tensor* matrix : std::views::reverse(matrices)) {
    seen += matrix->storage_bytes();
    if (streamed > share * seen) continue;
    streamed += matrix->storage_bytes();
    placement.streamed.insert(matrix);
  }
  placement.device_bytes -= streamed;
}

}  // namespace

int64_t Placement::total_streamed_bytes() const {
  int64_t total = 0;
  for (const auto& [component, bytes] : streamed_bytes) total += bytes;
  return total;
}

Placement place(std::span<const BoundComponent> components, int64_t room, Home home) {
  Placement placement{.home = home, .device_bytes = resident_bytes(components)};
  for (const char* name : {kVisionTower, kTextEncoder, kTransformer}) {
    const auto component = std::ranges::find(components, name, &BoundComponent::name);
    if (component != components.end() && placement.device_bytes > room)
      stream_from(*component, room, placement);
  }
  return placement;
}

bool Patience::runs_out(bool streams_too_much) {
  in_a_row_ = streams_too_much ? in_a_row_ + 1 : 0;
  since_loading_ = std::min(since_loading_ + 1, kMost + 1);
  if (since_loading_ > kMost) wanted_ = 1;
  if (in_a_row_ < wanted_) return false;
  wanted_ = std::min(2 * wanted_, kMost);
  in_a_row_ = since_loading_ = 0;
  return true;
}

std::string describe(const Placement& placement) {
  std::vector<std::string> parts;
  for (const auto& [component, bytes] : placement.streamed_bytes) {
    parts.push_back(fmt::format("{:.3g} GB of the {}", bytes / 1e9, title_of(component)));
  }
  return fmt::format("{} are streamed from {}", fmt::join(parts, " and "),
                     placement.home == Home::kPinned ? "host memory" : "the model's files");
}

int64_t room_on(const Backend& backend, std::optional<int64_t> limit, int64_t held) {
  return std::min(backend.free_bytes() + held - kSpareBytes - display_bytes(backend),
                  limit.value_or(INT64_MAX) - overhead_of(backend));
}

void fail_to_fit(const Backend& backend, std::optional<int64_t> limit, int64_t room, int64_t needed,
                 std::string_view what, std::string_view remedy) {
  const bool limited = room + overhead_of(backend) == limit;
  const int64_t overhead = overhead_of(backend) + (limited ? 0 : display_bytes(backend));
  throw TooLarge(fmt::format(
      "too little memory on {}: {} needs at least {:.3f} GB, and {:.3f} GB are {}, or {}.",
      backend.info().id, what, ceil_div(needed + overhead, 1'000'000) / 1e3,
      (room + overhead) / 1e9,
      limited ? "allowed. Raise --vram-limit" : "free. Close other programs", remedy));
}

}  // namespace linocut
