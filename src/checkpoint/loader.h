#pragma once

#include "checkpoint/binding.h"
#include "linocut/observer.h"
#include "ops/backend.h"

namespace linocut {

// The device memory that these weights take.
int64_t resident_bytes(std::span<const Binding> bindings);

// Streams each weight to its place in one new block of device memory, and returns that.
std::shared_ptr<std::byte> load_weights(std::span<const Binding> bindings, Backend& backend,
                                        Observer& observer);

}  // namespace linocut
