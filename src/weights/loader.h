#pragma once

#include "linocut/observer.h"
#include "ops/backend.h"
#include "weights/binding.h"

namespace linocut {

// The device memory that these weights take.
int64_t resident_bytes(std::span<const Binding> bindings);
int64_t resident_bytes(std::span<const BoundComponent> components);

// Lays the weights out over resident_bytes() of memory.
void place_weights(std::span<const Binding> bindings, std::byte* memory);

// As Backend::upload.
using Upload = std::function<void(const Tensor& to, const HostAccess& fill)>;

// Both stream each weight to the memory that it has been given.
void fill_weights(std::span<const Binding> bindings, const Upload& upload, std::string_view stage,
                  Observer& observer);
void upload_weights(std::span<const Binding> bindings, Backend& backend, std::string_view stage,
                    Observer& observer);

// Gives the weights one new block of device memory, fills it, and returns it.
std::shared_ptr<std::byte> load_weights(std::vector<Binding> bindings, Backend& backend,
                                        std::string_view stage, Observer& observer);

}  // namespace linocut
