#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace linocut {

// What this process can still take, within the machine and its container.
int64_t free_host_bytes();
// The most that it has held at once.
int64_t peak_host_bytes();

// A large block, in huge pages where the system has them.
std::shared_ptr<std::byte> map_memory(int64_t bytes);

}  // namespace linocut
