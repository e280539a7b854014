#pragma once

#include <cstdint>

namespace linocut {

// What this process can still take, within the machine and its container.
int64_t free_host_bytes();
// The most that it has held at once.
int64_t peak_host_bytes();

}  // namespace linocut
