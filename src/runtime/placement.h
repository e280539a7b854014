#pragma once

#include <set>

#include "ops/backend.h"
#include "weights/binding.h"

// Decides which weights stay on the device.
namespace linocut {

// Where a streamed weight waits between its uses.
enum class Home : uint8_t { kFile, kPinned };

// The device holds this many streamed weights at once.
constexpr int slots_for(Home home) { return home == Home::kPinned ? Backend::kSlots : 1; }

struct Placement {
  Home home = Home::kFile;
  std::set<const Tensor*> streamed;
  std::map<std::string, int64_t> streamed_bytes;  // by component
  int64_t slot_bytes = 0;
  int64_t device_bytes = 0;  // the slots included

  int64_t total_streamed_bytes() const;
};

// Streams as little as it takes to fit in `room`, and from the encoders first, since they run
// once an image. Where nothing fits, it is the smallest placement there is.
Placement place(std::span<const BoundComponent> components, int64_t room, Home home);

// Says when to load again, after a large request has left more streamed than the next ones need.
// That is at once the first time, and later each time that it turns out not to have lasted.
class Patience {
 public:
  // Called for each request.
  bool runs_out(bool streams_too_much);

 private:
  static constexpr int kMost = 32;

  int wanted_ = 1;  // of such requests in a row
  int in_a_row_ = 0;
  int since_loading_ = 0;
};

// What is streamed and from where, as part of a sentence.
std::string describe(const Placement& placement);

// The device memory that weights and activations may take, under a limit on the whole process.
// `held` is what they have already.
int64_t room_on(const Backend& backend, std::optional<int64_t> limit, int64_t held = 0);

// Says what `what` needs at least, when that is more than the room.
[[noreturn]] void fail_to_fit(const Backend& backend, std::optional<int64_t> limit, int64_t room,
                              int64_t needed, std::string_view what, std::string_view remedy);

}  // namespace linocut
