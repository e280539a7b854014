#pragma once

#include "checkpoint/binding.h"
#include "linocut/observer.h"
#include "ops/backend.h"

namespace linocut {

// The device memory that these weights take.
int64_t resident_bytes(std::span<const Binding> bindings);

// Streams each weight to the memory that it has been given.
void upload_weights(std::span<const Binding> bindings, Backend& backend, std::string_view stage,
                    Observer& observer);

// Gives the weights one new block of device memory, fills it, and returns it.
std::shared_ptr<std::byte> load_weights(std::vector<Binding> bindings, Backend& backend,
                                        std::string_view stage, Observer& observer);

}  // namespace linocut
